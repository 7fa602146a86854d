package main

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"

	"github.com/sourcegraph/conc/pool"
)

// A trial takes one sample.
type trial func() (float64, error)

// timing is the trial whose sample is the seconds that fn takes.
func timing(fn func() error) trial { return func() (float64, error) { return timed(fn) } }

// interleave takes a sample of every trial in each round, and returns each trial's samples. Each round
// starts with another trial, so that none always runs in the wake of the same one.
func (l *lab) interleave(what string, rounds int, trials ...trial) ([][]float64, error) {
	l.begin(what, rounds*len(trials))
	samples := make([][]float64, len(trials))
	for round := range rounds {
		for turn := range trials {
			i := (round + turn) % len(trials)
			sample, err := trials[i]()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
			l.tick()
		}
	}
	return samples, nil
}

// compare is interleave after a round that is thrown away, in which connections open and caches fill.
func (l *lab) compare(what string, rounds int, trials ...trial) ([][]float64, error) {
	samples, err := l.interleave(what, rounds+1, trials...)
	for i := range samples {
		samples[i] = samples[i][1:]
	}
	return samples, err
}

// inParallel calls fn for 0 to n-1, so many at a time, and stops at the first error.
func inParallel(ctx context.Context, n, atOnce int, fn func(ctx context.Context, i int) error) error {
	p := pool.New().WithMaxGoroutines(atOnce).WithContext(ctx).WithCancelOnError().WithFirstError()
	for i := range n {
		p.Go(func(ctx context.Context) error { return fn(ctx, i) })
	}
	return p.Wait()
}

func mapped(samples []float64, f func(float64) float64) []float64 {
	return paired(samples, samples, func(s, _ float64) float64 { return f(s) })
}

// steps are the differences between readings in a row.
func steps(readings []float64) []float64 {
	return paired(readings[1:], readings, func(next, this float64) float64 { return next - this })
}

// each divides samples by n, and rates divides n by them.
func each(samples []float64, n int) []float64 {
	return mapped(samples, func(s float64) float64 { return s / float64(n) })
}

func rates(n int, seconds []float64) []float64 {
	return mapped(seconds, func(s float64) float64 { return float64(n) / s })
}

// countFlag declares a flag for a whole number from 1 up.
func countFlag(flags *flag.FlagSet, name string, value int, usage string) *int {
	flags.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(text string) (err error) {
		value, err = parseCount(text)
		return err
	})
	return &value
}

// countsFlag declares a flag for a list of them.
func countsFlag(flags *flag.FlagSet, name string, values []int, usage string) *[]int {
	usage = fmt.Sprintf("%s (default %s)", usage, strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ","))
	flags.Func(name, usage, func(text string) error {
		values = nil
		for part := range strings.SplitSeq(text, ",") {
			n, err := parseCount(part)
			if err != nil {
				return err
			}
			values = append(values, n)
		}
		return nil
	})
	return &values
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number from 1 up", text)
	}
	return n, nil
}
