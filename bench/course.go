package main

import (
	"context"
	"fmt"
	"time"
)

// A course is what the runs of a job came to, in one way. Times are in seconds, one for each round.
type course struct {
	runs, replays []float64
	nodes         [][]float64 // from each node's start to the next one's
	// Of the last round, in bytes: the history, and that with all the payloads that a replay retrieved.
	history, replayed float64
}

// race runs a job in each way, and reports the courses in a table.
func race(ctx context.Context, l *lab, title string, j job, threshold, rounds int, ways ...way) (map[way]*course, error) {
	courses := map[way]*course{}
	var trials []trial
	for _, w := range ways {
		courses[w] = new(course)
		trials = append(trials, func() (float64, error) {
			s := &station{setup: l.setup(w, j)}
			s.Threshold = threshold
			return 0, courses[w].add(ctx, s)
		})
	}
	if _, err := l.interleave(title, rounds, trials...); err != nil {
		return nil, err
	}
	t := l.report.table(title, "way", "run", "a node, first tenth", "last tenth", "history", "cold replay", "which reads")
	for _, w := range ways {
		c := courses[w]
		first, last := c.tenths()
		t.row(w, inSeconds.of(c.runs...), inSeconds.of(first...), inSeconds.of(last...), inBytes.of(c.history), inSeconds.of(c.replays...), inBytes.of(c.replayed))
	}
	return courses, nil
}

// add runs the job on a new worker, and then replays it.
func (c *course) add(ctx context.Context, s *station) error {
	var starts []float64
	began := time.Now()
	s.onNode = func() { starts = append(starts, time.Since(began).Seconds()) }
	return s.use(ctx, func() error {
		id, seconds, err := s.timedRun(ctx)
		if err != nil {
			return err
		}
		c.runs, c.nodes = append(c.runs, seconds), append(c.nodes, steps(starts))
		if c.history, err = s.historyBytes(ctx, id); err != nil {
			return err
		}
		seconds, err = timed(func() error { return s.replay(ctx, id) })
		c.replays, c.replayed = append(c.replays, seconds), c.history+float64(s.retrieved.Load())
		return err
	})
}

// mean is, for each round, the mean time of the nodes in [from, to).
func (c *course) mean(from, to int) (means []float64) {
	for _, run := range c.nodes {
		var sum float64
		for _, seconds := range run[from:to] {
			sum += seconds
		}
		means = append(means, sum/float64(to-from))
	}
	return means
}

func (c *course) tenths() (first, last []float64) {
	n := len(c.nodes[0])
	tenth := (n + 9) / 10
	return c.mean(0, tenth), c.mean(n-tenth, n)
}

// panelOf plots the time per node, in about twenty groups of nodes.
func panelOf(title string, j job, courses map[way]*course) panel {
	p := panel{title: title, x: fmt.Sprintf("node (each adds %d KiB)", j.Bytes/kib)}
	for w, c := range courses {
		line, n := curve{way: w}, len(c.nodes[0])
		for from, width := 0, (n+19)/20; from < n; from += width {
			to := min(n, from+width)
			line.add(float64(to+1), 1e3*inSeconds.of(c.mean(from, to)...).Median)
		}
		p.curves = append(p.curves, line)
	}
	return p
}
