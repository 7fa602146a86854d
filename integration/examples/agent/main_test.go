package main

import (
	"strings"
	"sync"
	"testing"
)

// output is written by tools that run in parallel.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func TestExampleResumesAndFilesOneTicket(t *testing.T) {
	t.Setenv("ANTHROPIC_API_KEY", "")
	t.Setenv("STEPLEDGER_DATA_DIR", t.TempDir())
	var out output
	if err := run(t.Context(), &out, "claude-haiku-4-5"); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]int{"tool: read_logs": 2, "tool: file_ticket": 1, `"turns_replayed": 2`: 1, "Filed OPS-": 1} {
		if got := strings.Count(out.text.String(), line); got != want {
			t.Errorf("%q appears %d times, want %d, in:\n%s", line, got, want, &out.text)
		}
	}
}
