package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/toolrunner"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/stepledger/stepledger"
	"github.com/stepledger/stepledger/agent"
)

// State is the graph's state.
type State struct {
	Alert   string `json:"alert"`
	Summary string `json:"summary"`
}

// Alert is what the node reads.
type Alert struct {
	Alert string `json:"alert"`
}

// Triaged is what the node writes.
type Triaged struct {
	Summary string `json:"summary"`
}

// Clients is what the node needs on the worker.
type Clients struct {
	Anthropic anthropic.Client
	Model     string
	Out       io.Writer
}

// Incident is the workflow.
func Incident(ctx workflow.Context, alert string) (string, error) {
	return stepledger.Run(ctx, State{Alert: alert}, func(ctx workflow.Context, g *stepledger.Graph[State]) (string, error) {
		err := g.Step(ctx, Triage(nil).WithOptions(workflow.ActivityOptions{
			StartToCloseTimeout: 10 * time.Minute,
			HeartbeatTimeout:    10 * time.Second,
			RetryPolicy:         &temporal.RetryPolicy{MaximumAttempts: 3},
		}))
		return g.State().Summary, err
	})
}

// Triage is a node that holds a whole agent loop.
func Triage(c *Clients) *stepledger.NodeDef[Alert, Triaged] {
	return stepledger.Node("triage", func(ctx context.Context, in Alert) (Triaged, error) {
		ctx = stepledger.WithBudget(ctx, stepledger.Budget{NodeTokens: 50_000})
		return agent.Run(ctx, agent.Config{Name: "triage", MaxTurns: 10}, func(ctx context.Context) (Triaged, error) {
			return c.triage(ctx, in.Alert)
		})
	})
}

// triage is the SDK's own tool runner, given wrapped tools.
func (c *Clients) triage(ctx context.Context, alert string) (Triaged, error) {
	logs, err := toolrunner.NewBetaToolFromJSONSchema("read_logs", "Read the recent logs of checkout or payments.",
		agent.Read("read_logs", c.readLogs))
	if err != nil {
		return Triaged{}, err
	}
	tickets, err := toolrunner.NewBetaToolFromJSONSchema("file_ticket", "File a ticket for the team on call.",
		agent.Act("file_ticket", stepledger.Effect[ticket, result]{Do: c.fileTicket}))
	if err != nil {
		return Triaged{}, err
	}
	runner := c.Anthropic.Beta.Messages.NewToolRunner([]anthropic.BetaTool{logs, tickets}, anthropic.BetaToolRunnerParams{
		BetaMessageNewParams: anthropic.BetaMessageNewParams{
			Model: c.Model, MaxTokens: 1024,
			Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock(
				"Find the cause of this alert, file one ticket, and sum up in two sentences: " + alert))},
		},
	})
	var summary string
	for message, err := range runner.All(ctx) {
		if err != nil {
			return Triaged{}, err
		}
		for _, block := range message.Content {
			summary = cmp.Or(block.Text, summary)
		}
		if runner.IterationCount() == 2 && activity.GetInfo(ctx).Attempt == 1 {
			fmt.Fprintln(c.Out, "the node fails on purpose after turn 2")
			return Triaged{}, errors.New("a staged failure")
		}
	}
	return Triaged{Summary: summary}, nil
}

type (
	result = anthropic.BetaToolResultBlockParamContentUnion
	query  struct {
		Service string `json:"service" jsonschema:"required"`
	}
	ticket struct {
		Title string `json:"title" jsonschema:"required"`
	}
)

func text(s string) result { return result{OfText: &anthropic.BetaTextBlockParam{Text: s}} }

func (c *Clients) readLogs(_ context.Context, q query) (result, error) {
	fmt.Fprintf(c.Out, "tool: read_logs %q\n", q.Service)
	switch q.Service {
	case "checkout":
		return text("upstream payments timed out after 30s"), nil
	case "payments":
		return text("pool exhausted: 20 of 20 connections in use"), nil
	}
	return result{}, fmt.Errorf("there is no service %q", q.Service)
}

func (c *Clients) fileTicket(_ context.Context, key string, t ticket) (result, error) {
	fmt.Fprintf(c.Out, "tool: file_ticket %q\n", t.Title)
	return text("OPS-" + key[:4]), nil
}
