package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/stepledger/stepledger"
)

func init() {
	register(benchmark{name: "read", summary: "Materialize against a plain table", define: func(flags *flag.FlagSet) func(context.Context, *lab) error {
		nodes := countFlag(flags, "nodes", 1000, "nodes of 60 KiB in the large run")
		runs := countFlag(flags, "runs", 10000, "small runs, of five nodes of 1 KiB")
		rounds := countFlag(flags, "rounds", 5, "samples of each way")
		return func(ctx context.Context, l *lab) error {
			if err := readRuns(ctx, l, job{Nodes: *nodes, Bytes: 60 * kib}, 1, *rounds); err != nil {
				return err
			}
			return readRuns(ctx, l, job{Nodes: 5, Bytes: kib}, *runs, *rounds)
		}
	}})
}

// readRuns reads runs one after another: from the ledger, and from a table that has the same outputs, one to a row.
func readRuns(ctx context.Context, l *lab, j job, runs, rounds int) error {
	schema := unique("bench")
	title := fmt.Sprintf("%d runs of %s", runs, j)
	if runs == 1 {
		title = fmt.Sprintf("one run of %s", j)
	}
	l.begin("writing "+title, runs)
	if err := writeTwice(ctx, l, schema, j, runs); err != nil {
		return err
	}
	ledger, err := stepledger.Open(ctx, stepledger.Config{DSN: l.servers.DSN, Schema: schema})
	if err != nil {
		return err
	}
	defer ledger.Close()
	all := func(read func(id string) error) trial {
		return timing(func() error {
			for i := range runs {
				if err := read(strconv.Itoa(i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	samples, err := l.compare("reading "+title, rounds,
		all(func(id string) error { return readPlain(ctx, l, schema, id, j) }),
		all(func(id string) error { return checkExact(ctx, ledger, id, j) }))
	if err != nil {
		return err
	}
	t := l.report.table("Reading "+title, "way", "all", "each")
	for i, name := range []string{"a plain table", "Materialize"} {
		t.row(name, inSeconds.of(samples[i]...), inSeconds.of(each(samples[i], runs)...))
	}
	l.report.atMost(title+", against a plain table", ratio(samples[1], samples[0]), 2)
	return nil
}

func writeTwice(ctx context.Context, l *lab, schema string, j job, runs int) error {
	// Filling is not what is measured, so it need not wait for the disk.
	db, err := l.openStore(ctx, l.servers.DSN+"&synchronous_commit=off", schema)
	if err != nil {
		return err
	}
	if _, err := l.pool.Exec(ctx, `CREATE TABLE `+schema+`.plain (id text, seq int, output bytea, PRIMARY KEY (id, seq))`); err != nil {
		return err
	}
	err = inParallel(ctx, runs, 4, func(ctx context.Context, i int) error {
		defer l.tick()
		outputs, err := inscribe(ctx, db, strconv.Itoa(i), j)
		if err == nil {
			_, err = l.pool.Exec(ctx, `INSERT INTO `+schema+`.plain SELECT $1, seq, output FROM unnest($2::bytea[]) WITH ORDINALITY AS o (output, seq)`, strconv.Itoa(i), outputs)
		}
		return err
	})
	if err == nil { // Or autovacuum would, in the middle of someone's sample.
		_, err = l.pool.Exec(ctx, `VACUUM ANALYZE`)
	}
	return err
}

func readPlain(ctx context.Context, l *lab, schema, id string, j job) error {
	var state pile
	var output []byte
	rows, _ := l.pool.Query(ctx, `SELECT output FROM `+schema+`.plain WHERE id = $1 ORDER BY seq`, id) // ForEachRow reports the error.
	_, err := pgx.ForEachRow(rows, []any{&output}, func() error {
		var u pileUpdate
		err := json.Unmarshal(output, &u)
		state.add(u)
		return err
	})
	if err != nil {
		return err
	}
	return j.check(state)
}
