package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

// A demo fails by itself if the library does. These rows show that it had something to fail at.
func TestDemosShowWhatTheyClaim(t *testing.T) {
	for command, rows := range map[string][]string{
		"cliff -nodes 7 -kib 400": {
			"[bulk persist stopped at the final persist 7 ", "[per-node write stopped at node 7 6 ",
			"[Stepledger completed 7 ", "[Stepledger, with the driver completed 7 ",
		},
		"materialize -runs 7":     {"[as written 7 7 0 0 0]", "[row deleted 1 0 1 0 0]", "[after reconcile 7 7 0 0 0]"},
		"chaos -runs 1 -faults 1": {"[kill 1 1 1]", "[EXACT 1]"},
		"cost -runs 1 -faults 1":  {"[workers killed 1 1]", "[calls needed 24 24]"},
	} {
		t.Run(command, func(t *testing.T) {
			var out bytes.Buffer
			if err := run(t.Context(), append(strings.Fields(command), "-json"), &out, io.Discard); err != nil {
				t.Fatalf("%v\n%s", err, &out)
			}
			var report struct{ Tables []table }
			if err := json.Unmarshal(out.Bytes(), &report); err != nil {
				t.Fatal(err)
			}
			for _, want := range rows {
				if !slices.ContainsFunc(report.Tables, func(t table) bool { return strings.Contains(fmt.Sprint(t.Rows), want) }) {
					t.Errorf("no row begins %q in %v", want, report.Tables)
				}
			}
		})
	}
}
