package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
)

func init() {
	register(benchmark{name: "growth", summary: "bytes on disk and in history as a run grows", define: func(flags *flag.FlagSet) func(context.Context, *lab) error {
		nodes := countsFlag(flags, "nodes", []int{40, 80, 160}, "lengths of the runs")
		sizes := countsFlag(flags, "kib", []int{20, 60, 100}, "sizes of a node's output, in KiB")
		prose := flags.Bool("prose", true, "also run once with English text")
		plots := plotsFlag(flags)
		return func(ctx context.Context, l *lab) error {
			return growth(ctx, l, slices.Sorted(slices.Values(*nodes)), *sizes, *prose, *plots)
		}
	}})
}

var growthWays = []way{wholeBlobs, dedupDriver, dbosSteps, byReference}

// A footprint is what one run leaves behind, in bytes.
type footprint struct{ stored, history float64 }

func growth(ctx context.Context, l *lab, lengths, sizes []int, prose bool, plots string) error {
	largest := slices.Max(sizes)
	sized := func(nodes, size int) job { return job{Nodes: nodes, Bytes: size * kib, Whole: true} }
	var jobs []job
	for _, size := range sizes {
		for _, nodes := range lengths {
			jobs = append(jobs, sized(nodes, size))
		}
	}
	headline := sized(lengths[len(lengths)/2], largest)
	if prose {
		jobs = append(jobs, job{Nodes: headline.Nodes, Bytes: headline.Bytes, Whole: true, Prose: true})
	}

	l.begin("one run of each size, in each way", len(jobs)*len(growthWays))
	stored := l.report.table("Bytes stored: every table and index, less the empty schema", "run", "output")
	history := l.report.table("Bytes in history, with the storage drivers' threshold at 16 KiB", "run")
	for _, w := range growthWays {
		stored.Columns = append(stored.Columns, string(w))
		if w != dbosSteps {
			history.Columns = append(history.Columns, string(w))
		}
	}
	stored.Columns = append(stored.Columns, "against the output")
	found := map[job]map[way]footprint{}
	for _, j := range jobs {
		found[j] = map[way]footprint{}
		storedRow, historyRow := []any{j.String(), inBytes.of(j.output())}, []any{j.String()}
		for _, w := range growthWays {
			f, err := footprintOf(ctx, l, w, j)
			if err != nil {
				return err
			}
			found[j][w], storedRow = f, append(storedRow, inBytes.of(f.stored))
			if w != dbosSteps {
				historyRow = append(historyRow, inBytes.of(f.history))
			}
			l.tick()
		}
		stored.row(append(storedRow, inTimes.of(found[j][byReference].stored/j.output()))...)
		history.row(historyRow...)
	}

	share := func(j job) float64 { return found[j][byReference].stored / j.output() }
	short, long := sized(lengths[0], largest), sized(lengths[len(lengths)-1], largest)
	l.report.atMost(fmt.Sprintf("bytes on disk at %s, against the output", headline), inTimes.of(share(headline)), 0.9)
	l.report.atMost(fmt.Sprintf("bytes per node at %d nodes, against %d", long.Nodes, short.Nodes), inTimes.of(share(long)/share(short)), 1.05)
	// The Python library of the same name publishes 12.15 MB for 80 × 100 KiB.
	l.report.atMost(fmt.Sprintf("the driver alone at %s", headline), inBytes.of(found[headline][dedupDriver].stored), 12.15e6*headline.output()/(80*100*kib))

	curves := func(ways []way, y func(footprint) float64) (all []curve) {
		for _, w := range ways {
			c := curve{way: w}
			for _, nodes := range lengths {
				c.add(float64(nodes), y(found[sized(nodes, largest)][w]))
			}
			all = append(all, c)
		}
		return all
	}
	x := fmt.Sprintf("nodes of %d KiB", largest)
	return drawPlots(plots, "growth.svg",
		panel{title: "Stored (MB, log scale)", x: x, log: true, curves: curves(growthWays, func(f footprint) float64 { return f.stored / 1e6 })},
		panel{title: "Stored, without whole blobs (MB)", x: x, curves: curves(growthWays[1:], func(f footprint) float64 { return f.stored / 1e6 })},
		panel{title: "History (kB)", x: x, curves: curves([]way{wholeBlobs, dedupDriver, byReference}, func(f footprint) float64 { return f.history / 1e3 })})
}

func footprintOf(ctx context.Context, l *lab, w way, j job) (f footprint, err error) {
	if w == dbosSteps {
		err = l.useDBOS(ctx, j, func(app *dbosApp) (err error) {
			f.stored, err = l.grown(ctx, app.schema, app.run)
			return err
		})
		return f, err
	}
	s := &station{setup: l.setup(w, j)}
	s.Threshold = 16 * kib // Below every output, so that history hides none of them.
	err = s.use(ctx, func() (err error) {
		var id string
		f.stored, err = l.grown(ctx, s.Schema, func() (err error) {
			id, _, err = s.timedRun(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if s.blobs != nil {
			f.stored = float64(s.blobs.stored.Load())
		}
		f.history, err = s.historyBytes(ctx, id)
		return err
	})
	return f, err
}

// grown is how many bytes fn adds to a schema.
func (l *lab) grown(ctx context.Context, schema string, fn func() error) (float64, error) {
	before, err := l.schemaBytes(ctx, schema)
	if err == nil {
		err = fn()
	}
	if err != nil {
		return 0, err
	}
	after, err := l.schemaBytes(ctx, schema)
	return after - before, err
}

// schemaBytes is the size of a schema's files: tables, indexes, TOAST and the free space in them.
func (l *lab) schemaBytes(ctx context.Context, schema string) (bytes float64, err error) {
	err = l.pool.QueryRow(ctx, `SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0)::float8
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relkind = 'r'`, schema).Scan(&bytes)
	return bytes, err
}
