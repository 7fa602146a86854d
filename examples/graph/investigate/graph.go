// Package investigate is an agent graph that investigates a cloud account: its state, its workflow and
// its nodes. It uses only Stepledger's public API, and is the part of the example to copy.
package investigate

import (
	"go.temporal.io/sdk/workflow"

	"github.com/stepledger/stepledger"
	"github.com/stepledger/stepledger/effects"
	"github.com/stepledger/stepledger/examples/graph/inventory"
)

// State is what the nodes share. Each field is a channel, which a write replaces unless a tag says otherwise.
type State struct {
	Account   string               `json:"account"`
	Inventory inventory.Inventory  `json:"inventory"`
	Assets    []inventory.Asset    `json:"assets"`
	CVEs      []inventory.Advisory `json:"cves"`
	Findings  []Finding            `json:"findings" ledger:"append"`
	Risk      Risk                 `json:"risk"`
	Ticket    effects.Receipt      `json:"ticket"`
	Post      effects.Receipt      `json:"post"`
	Summary   string               `json:"summary"`
}

// Workflow investigates an account and returns a summary. Control flow is plain Go.
func Workflow(ctx workflow.Context, inv inventory.Inventory) (string, error) {
	initial := State{Account: inv.Account, Inventory: inv}
	return stepledger.Run(ctx, initial, func(ctx workflow.Context, g *stepledger.Graph[State]) (string, error) {
		var c *Clients // a workflow needs only a node's name and types; the worker has the clients

		if err := g.Step(ctx, listAssets); err != nil {
			return "", err
		}
		if err := g.Step(ctx, scanIAM, scanNetwork, scanStorage); err != nil { // in parallel
			return "", err
		}
		var enrich []stepledger.Task
		for _, cve := range g.State().CVEs {
			enrich = append(enrich, enrichCVE(c).With(cveInput{CVE: cve}))
		}
		if err := g.Step(ctx, enrich...); err != nil { // in parallel, one for each CVE
			return "", err
		}
		for _, node := range []stepledger.Task{scoreRisk, openTicket(c), notifySlack(c), summarize(c)} {
			if err := g.Step(ctx, node); err != nil {
				return "", err
			}
		}
		return g.State().Summary, nil
	})
}

// Nodes returns every node of the graph, for [stepledger.Ledger.Register].
func Nodes(c *Clients) []stepledger.Task {
	return []stepledger.Task{
		listAssets, scanIAM, scanNetwork, scanStorage, enrichCVE(c), scoreRisk, openTicket(c), notifySlack(c), summarize(c),
	}
}
