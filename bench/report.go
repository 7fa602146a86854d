package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A report is all that a benchmark prints.
type report struct {
	Name    string   `json:"name"`
	Machine string   `json:"machine"`
	Tables  []*table `json:"tables"`
	Targets []target `json:"targets,omitempty"`
}

// A table's cells are strings, numbers or figures, which print as text and encode as numbers.
type table struct {
	Title   string   `json:"title"`
	Columns []string `json:"columns"`
	Rows    [][]any  `json:"rows"`
}

// A target is a bound that the project holds itself to. Missing one is a result, not an error.
type target struct {
	What     string `json:"what"`
	Measured figure `json:"measured"`
	Bound    string `json:"bound"`
	Met      bool   `json:"met"`
}

func (r *report) table(title string, columns ...string) *table {
	t := &table{Title: title, Columns: columns}
	r.Tables = append(r.Tables, t)
	return t
}

func (t *table) row(cells ...any) { t.Rows = append(t.Rows, cells) }

func (r *report) atMost(what string, f figure, bound float64) {
	r.Targets = append(r.Targets, target{what, f, "at most " + f.Unit.format(bound), f.Median <= bound})
}

func (r *report) atLeast(what string, f figure, bound float64) {
	r.Targets = append(r.Targets, target{what, f, "at least " + f.Unit.format(bound), f.Median >= bound})
}

func (r *report) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r *report) writeText(w io.Writer) error {
	tables := r.Tables
	if len(r.Targets) > 0 {
		t := &table{Title: "Targets, for the default sizes. The floor is plain Temporal with no state.", Columns: []string{"what", "measured", "target", "met"}}
		for _, target := range r.Targets {
			t.row(target.What, target.Measured, target.Bound, map[bool]string{true: "yes", false: "NO"}[target.Met])
		}
		tables = append(tables, t)
	}
	out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(out, "%s (%s)\n", r.Name, r.Machine)
	for _, t := range tables {
		fmt.Fprintf(out, "\n%s\n  %s\n", t.Title, strings.Join(t.Columns, "\t"))
		for _, row := range t.Rows {
			cells := make([]string, len(row))
			for i, cell := range row {
				cells[i] = fmt.Sprint(cell)
			}
			fmt.Fprintf(out, "  %s\n", strings.Join(cells, "\t"))
		}
	}
	return out.Flush()
}
