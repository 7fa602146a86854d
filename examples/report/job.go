package main

import (
	"context"
	"time"

	"github.com/stepledger/stepledger"
)

// findings is the part of an investigation's state that the report needs.
type findings struct {
	Account  string `json:"account"`
	Findings []struct {
		Title    string  `json:"title"`
		Severity float64 `json:"severity"`
	} `json:"findings"`
}

// A book is the report so far. Its cursor is saved with its lines, so the two cannot disagree.
// A job with more runs would keep both in a database, and write them in one transaction.
type book struct {
	Cursor stepledger.Cursor `json:"cursor"`
	Lines  map[string]line   `json:"lines"` // by run id
}

type line struct {
	WorkflowID string            `json:"workflow_id"`
	StartedAt  time.Time         `json:"started_at"`
	Status     stepledger.Status `json:"status"`
	Spend      stepledger.Spend  `json:"spend"`
	// These are set only from an exact state, of a run that no reset has replaced.
	Account  string `json:"account,omitempty"`
	Findings int    `json:"findings"`
	Worst    string `json:"worst,omitempty"`
}

// update reads the runs that changed since the last time. After an error the book is still sound, and can be saved.
func (b *book) update(ctx context.Context, ledger *stepledger.Ledger, workflowType string) (changed int, err error) {
	filter := stepledger.RunFilter{WorkflowType: workflowType, Outcomes: []string{"completed"}, ChangedSince: &b.Cursor}
	for run, err := range ledger.Runs(ctx, filter) {
		if err != nil {
			return changed, err
		}
		view, err := stepledger.Materialize[findings](ctx, ledger, stepledger.RunRef{Namespace: run.Namespace, WorkflowID: run.WorkflowID, RunID: run.RunID})
		if err != nil {
			return changed, err
		}
		l := line{WorkflowID: run.WorkflowID, StartedAt: run.StartedAt, Status: view.Status, Spend: run.Cost.Spend}
		if view.Status == stepledger.StatusExact && !run.Replaced {
			l.Account, l.Findings = view.State.Account, len(view.State.Findings)
			worst := -1.0
			for _, f := range view.State.Findings {
				if f.Severity > worst {
					worst, l.Worst = f.Severity, f.Title
				}
			}
		}
		// A run comes again after a late bill, a repair, a reset or an erasure, so its line is overwritten.
		b.Lines[run.RunID] = l
		changed++
	}
	return changed, nil
}
