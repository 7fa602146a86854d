package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	seeded "math/rand/v2"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/stepledger/stepledger"
)

// A casefile is the state of the materialize demo. It has a channel for each reducer.
type casefile struct {
	Verdict  string            `json:"verdict"`
	Findings []string          `json:"findings" ledger:"append"`
	Answers  map[string]string `json:"answers" ledger:"merge"`
	Tokens   int               `json:"tokens" ledger:"sum"`
	Tasks    []caseTask        `json:"tasks" ledger:"upsert"`
}

type (
	caseTask struct {
		ID   int    `json:"id"`
		Note string `json:"note"`
	}
	caseQuestion struct {
		Topic    int      `json:"topic" ledger:"arg"`
		Findings []string `json:"findings"`
	}
	caseUpdate struct {
		Verdict  string            `json:"verdict,omitzero"`
		Findings []string          `json:"findings,omitzero"`
		Answers  map[string]string `json:"answers,omitzero"`
		Tokens   int               `json:"tokens,omitzero"`
		Tasks    []caseTask        `json:"tasks,omitzero"`
	}
)

// A caseMove is one thing that a run does.
type caseMove string

const (
	caseParallel caseMove = "parallel steps"
	caseApproval caseMove = "pauses for approval"
	caseWrite    caseMove = "writes by the workflow"
	caseCached   caseMove = "cached results"
	caseContinue caseMove = "continue-as-new"
)

var caseMoves = []caseMove{caseParallel, caseApproval, caseWrite, caseCached, caseContinue}

// caseScript deals a run's moves. It begins with a step, which gives the cache an answer, and ends with one.
func caseScript(rng *seeded.Rand) []caseMove {
	script := []caseMove{caseParallel}
	for range 3 + rng.IntN(5) {
		script = append(script, caseMoves[rng.IntN(len(caseMoves))])
	}
	return append(script, caseParallel)
}

// caseResearch gives every execution an output of its own. Topic 2's is large enough to be stored in chunks.
var caseResearch = stepledger.Node("research", func(_ context.Context, in caseQuestion) (caseUpdate, error) {
	answer := rand.Text()
	return caseUpdate{
		Findings: []string{fmt.Sprintf("%s after %d%s", answer, len(in.Findings), strings.Repeat(" and so on", in.Topic/2*500))},
		Answers:  map[string]string{fmt.Sprint(in.Topic): answer}, Tokens: 100 + in.Topic, Tasks: []caseTask{{in.Topic, answer}},
	}, nil
})

// caseWorkflow plays a script, and returns the state that it ends in.
func caseWorkflow(ctx workflow.Context, script []caseMove, from casefile) (casefile, error) {
	return stepledger.Run(ctx, from, func(ctx workflow.Context, g *stepledger.Graph[casefile]) (_ casefile, err error) {
		for i, move := range script {
			left := len(script) - i
			switch move {
			case caseParallel:
				var tasks []stepledger.Task
				for topic := range 2 + left%2 {
					tasks = append(tasks, caseResearch.With(caseQuestion{Topic: topic}))
				}
				err = g.Step(ctx, tasks...)
			case caseApproval:
				// The label tells the approver which pause the run has reached.
				if err = errors.Join(g.Label("pause", fmt.Sprint(left)), g.Flush(ctx)); err == nil {
					var verdict string
					workflow.GetSignalChannel(ctx, "approve").Receive(ctx, &verdict)
					err = g.Apply(ctx, "approval", caseUpdate{Verdict: verdict})
				}
			case caseWrite:
				err = g.Apply(ctx, "note", caseUpdate{Tokens: left, Tasks: []caseTask{{left % 4, "noted"}}})
			case caseCached:
				err = g.Apply(ctx, "research", caseUpdate{Findings: []string{fmt.Sprint(g.State().Answers["0"], " again at ", left)}})
			case caseContinue:
				return casefile{}, g.ContinueAsNew(ctx, caseWorkflow, func() []any { return []any{script[i+1:], g.State()} })
			}
			if err != nil {
				return casefile{}, err
			}
		}
		return g.State(), nil
	})
}
