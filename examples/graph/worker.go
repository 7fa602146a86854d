package main

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/stepledger/stepledger"
	"github.com/stepledger/stepledger/examples/graph/inventory"
	"github.com/stepledger/stepledger/examples/graph/investigate"
)

// runGraph starts a worker, runs one investigation on it, and waits for the end.
func runGraph(ctx context.Context, c client.Client, ledger *stepledger.Ledger, clients *investigate.Clients, id string, inv inventory.Inventory) error {
	queue := id // a queue of its own keeps two demos, each with its fakes, apart
	w := worker.New(c, queue, worker.Options{})
	w.RegisterWorkflow(investigate.Workflow)
	ledger.Register(w, investigate.Nodes(clients)...)
	if err := w.Start(); err != nil {
		return fmt.Errorf("starting the worker: %w", err)
	}
	defer w.Stop()

	options := client.StartWorkflowOptions{ID: id, TaskQueue: queue, WorkflowExecutionTimeout: 30 * time.Minute}
	run, err := c.ExecuteWorkflow(ctx, options, investigate.Workflow, inv)
	if err != nil {
		return fmt.Errorf("starting the workflow: %w", err)
	}
	err = run.Get(ctx, nil)
	if ctx.Err() != nil {
		// After Ctrl-C no worker will serve this queue again, so cancel the run while one can still seal it.
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer stop()
		if c.CancelWorkflow(ctx, id, "") == nil {
			_ = run.Get(ctx, nil) // reports the cancellation
		}
	}
	return err
}
