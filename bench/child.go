package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// roleVariable makes this program a child, such as a worker, and not the benchmark.
const roleVariable = "STEPLEDGER_BENCH_ROLE"

var roles = map[string]func(in *json.Decoder, out *json.Encoder) error{}

// A role is a job for a process of its own, which is given a Spec and answers with a Result.
type role[Spec, Result any] string

// newRole defines a role. Its job calls ready once it is set up. The job's context ends when the parent
// closes the child's standard input, which the kernel does for a parent that is killed.
func newRole[Spec, Result any](name string, job func(ctx context.Context, spec Spec, ready func()) (Result, error)) role[Spec, Result] {
	roles[name] = func(in *json.Decoder, out *json.Encoder) error {
		var spec Spec
		if err := in.Decode(&spec); err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			_, _ = in.Token()
			cancel()
		}()
		result, err := job(ctx, spec, func() { _ = out.Encode(true) })
		if err != nil {
			return err
		}
		return out.Encode(result)
	}
	return role[Spec, Result](name)
}

// serveAsChild plays this process's role and exits, if it has one.
func serveAsChild() {
	name := os.Getenv(roleVariable)
	job, ok := roles[name]
	if !ok {
		return
	}
	if err := job(json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)); err != nil {
		fmt.Fprintf(os.Stderr, "bench: %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

type child[Result any] struct {
	cmd *exec.Cmd
	in  io.Closer
	out *json.Decoder
}

// start starts a child, and waits until it is ready.
func (r role[Spec, Result]) start(ctx context.Context, spec Spec) (*child[Result], error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+string(r)), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child[Result]{cmd, in, json.NewDecoder(out)}
	if err = json.NewEncoder(in).Encode(spec); err == nil {
		err = c.out.Decode(new(bool))
	}
	if err != nil {
		return nil, fmt.Errorf("the %s process did not start: %w", r, errors.Join(err, in.Close(), cmd.Wait()))
	}
	return c, nil
}

// stop ends the child's context, and returns its result.
func (c *child[Result]) stop() (result Result, err error) {
	err = errors.Join(c.in.Close(), c.out.Decode(&result))
	return result, errors.Join(err, c.cmd.Wait())
}
