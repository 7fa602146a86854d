package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// A dbosApp runs a job as a DBOS workflow, with a step for each node. Its settings are DBOS's defaults.
type dbosApp struct {
	job    job
	schema string
	ctx    dbos.Context
}

// useDBOS calls fn while an app for the job is running, in a schema of its own.
func (l *lab) useDBOS(ctx context.Context, j job, fn func(*dbosApp) error) (err error) {
	app := &dbosApp{job: j, schema: unique("dbos")}
	app.ctx, err = dbos.NewContext(ctx, dbos.Config{
		AppName: "bench", ApplicationVersion: "1", DatabaseURL: l.servers.DSN, DatabaseSchema: app.schema, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	dbos.RegisterWorkflow(app.ctx, app.workflow)
	if err = dbos.Launch(app.ctx); err == nil {
		err = fn(app)
	}
	return errors.Join(err, dbos.Shutdown(app.ctx, 10*time.Second))
}

func (a *dbosApp) workflow(ctx dbos.Context, seed string) (bool, error) {
	var state pile
	for i := range a.job.Nodes {
		u, err := dbos.RunAsStep(ctx, func(context.Context) (pileUpdate, error) { return a.job.update(seed + strconv.Itoa(i)) }, dbos.WithStepName(nodeName))
		if err != nil {
			return false, err
		}
		state.add(u)
	}
	return true, a.job.check(state)
}

func (a *dbosApp) run() error {
	handle, err := dbos.RunWorkflow(a.ctx, a.workflow, unique("run"))
	if err == nil {
		_, err = handle.GetResult()
	}
	return err
}
