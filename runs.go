package stepledger

import (
	"time"

	"github.com/stepledger/stepledger/internal/record"
)

// RunInfo is what the ledger knows of a run as a whole.
type RunInfo struct {
	Namespace    string            `json:"namespace"`
	WorkflowID   string            `json:"workflow_id"`
	RunID        string            `json:"run_id"`
	WorkflowType string            `json:"workflow_type"`
	Labels       map[string]string `json:"labels,omitempty"`
	StartedAt    time.Time         `json:"started_at"`

	// Outcome is empty until the run is sealed, then completed, failed, cancelled, continued_as_new, terminated or timed_out.
	Outcome  string    `json:"outcome,omitempty"`
	SealedAt time.Time `json:"sealed_at,omitzero"`
	ErasedAt time.Time `json:"erased_at,omitzero"`

	// ContinuedFrom is the run before this one in its chain, and FirstRunID the chain's first.
	ContinuedFrom string `json:"continued_from,omitempty"`
	FirstRunID    string `json:"first_run_id,omitempty"`
	// ResetFrom is the run whose rows this one inherits.
	ResetFrom        string `json:"reset_from,omitempty"`
	ParentWorkflowID string `json:"parent_workflow_id,omitempty"`
	ParentRunID      string `json:"parent_run_id,omitempty"`
}

func runInfoOf(s record.Summary) RunInfo {
	return RunInfo{
		Namespace: s.Namespace, WorkflowID: s.WorkflowID, RunID: s.RunID, WorkflowType: s.WorkflowType, Labels: s.Labels,
		StartedAt: s.StartedAt, Outcome: string(s.Outcome), SealedAt: s.SealedAt, ErasedAt: s.ErasedAt,
		ContinuedFrom: s.ContinuedFrom, FirstRunID: s.FirstRunID, ResetFrom: s.ResetFrom,
		ParentWorkflowID: s.ParentWorkflowID, ParentRunID: s.ParentRunID,
	}
}
