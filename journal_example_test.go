package stepledger_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/stepledger/stepledger"
	"github.com/stepledger/stepledger/internal/testenv"
)

// The node makes two calls, and rejects the second answer. Its retry replays the
// first call, and pays only for the second.
func ExampleJournal() {
	answers := []string{"three open ports", "{not JSON", `{"severity":"high"}`}
	askModel := func(ctx context.Context, prompt string) (string, error) {
		fmt.Println("paying for:", prompt)
		stepledger.ReportUsage(ctx, stepledger.Usage{Model: "small", InputTokens: 40, OutputTokens: 9, USD: new(0.0002)})
		answer := answers[0]
		answers = answers[1:]
		return answer, nil
	}

	type Rating struct {
		Severity string `json:"severity"`
	}
	rate := stepledger.Node("rate", func(ctx context.Context, host string) (rating Rating, _ error) {
		summary, err := stepledger.Journal(ctx, "summary", "sum up "+host, askModel)
		if err != nil {
			return rating, err
		}
		text, err := stepledger.Journal(ctx, "rating", "rate "+summary, askModel)
		if err != nil {
			return rating, err
		}
		if err := json.Unmarshal([]byte(text), &rating); err != nil {
			return rating, errors.Join(err, stepledger.Reject(ctx, "rating", "not JSON"))
		}
		return rating, nil
	})

	fmt.Println(runNodeOnce(rate, "db-1").Severity)
	// Output:
	// paying for: sum up db-1
	// paying for: rate three open ports
	// paying for: rate three open ports
	// high
}

// runNodeOnce runs a workflow that consists of one node.
func runNodeOnce[In, Out any](node *stepledger.NodeDef[In, Out], in In) (out Out) {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, queue := context.Background(), uuid.NewString()
	dsn, options, err := testenv.ExampleServers()
	check(err)
	ledger, err := stepledger.Open(ctx, stepledger.Config{DSN: dsn, Schema: "example_journal"})
	check(err)
	defer ledger.Close()
	c, err := client.Dial(options)
	check(err)
	defer c.Close()

	w := worker.New(c, queue, worker.Options{})
	ledger.Register(w, node)
	w.RegisterWorkflowWithOptions(func(ctx workflow.Context) (Out, error) {
		return stepledger.Run(ctx, struct{}{}, func(ctx workflow.Context, _ *stepledger.Graph[struct{}]) (Out, error) {
			return node.WithOptions(workflow.ActivityOptions{
				StartToCloseTimeout: time.Minute,
				RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Millisecond, MaximumAttempts: 3},
			}).Run(ctx, in)
		})
	}, workflow.RegisterOptions{Name: "example"})
	check(w.Start())
	defer w.Stop()
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: queue}, "example")
	check(err)
	check(run.Get(ctx, &out))
	return out
}
