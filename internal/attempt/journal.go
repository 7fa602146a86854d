package attempt

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/stepledger/stepledger/internal/fault"
	"github.com/stepledger/stepledger/internal/record"
	"github.com/stepledger/stepledger/internal/seam"
	"github.com/stepledger/stepledger/internal/wire"
)

// slot is the place of an answer within a scope.
type slot struct {
	name       string
	request    wire.Hash
	occurrence int
}

func slotOf(c record.Call) slot { return slot{c.Name, c.RequestHash, c.Occurrence} }

// journalInUse tracks the calls of one attempt.
type journalInUse struct {
	mu    sync.Mutex
	taken map[slot]bool
	given []record.Call // the answers that the node has seen, in order
}

// take finds a request's first free occurrence. A call that leaves no answer frees
// its own, so that a request which only succeeded when tried again still replays.
func (j *journalInUse) take(name string, request wire.Hash) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.taken == nil {
		j.taken = map[slot]bool{}
	}
	s := slot{name, request, 0}
	for j.taken[s] {
		s.occurrence++
	}
	j.taken[s] = true
	return s.occurrence
}

func (j *journalInUse) give(c record.Call) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.taken[slotOf(c)] = c.Keep; c.Answer != nil {
		c.Request, c.Answer = nil, nil
		j.given = append(j.given, c)
	}
}

// making is a call in flight, to which ReportUsage and Reject can speak.
type making struct {
	mu        sync.Mutex
	usage     *record.Usage
	rejection string
}

type makingKey struct{}

// Journal returns the recorded answer to a request, or calls ask and records its answer first.
func (a *Attempt) Journal(ctx context.Context, name string, request []byte, ask func(context.Context) ([]byte, error)) (answer []byte, err error) {
	if err := a.Failure(); err != nil {
		return nil, err
	}
	ctx, end := a.Span(ctx, "journal", name)
	defer func() { end(err) }()
	call := record.Call{ID: uuid.Must(uuid.NewV7()), Scope: a.Scope(), Name: name, RequestHash: wire.Sum(request), Request: request}
	if a.HashOnly() {
		call.Request = nil
	}
	call.Occurrence = a.journal.take(name, call.RequestHash)
	defer func() { a.journal.give(call) }()

	kept, holder, err := a.openCall(ctx, &call)
	recorded := err == nil
	if !recorded && !a.Tolerates(err) {
		return nil, a.Fail(err)
	}
	if kept == nil {
		if err := a.Pass(ctx, seam.BeforeCall, name, request); err != nil {
			return nil, err
		}
		m := new(making)
		answer, askErr := ask(context.WithValue(ctx, makingKey{}, m))
		if err := a.Pass(ctx, seam.AfterCall, name, request); err != nil {
			return nil, err
		}
		m.mu.Lock()
		call.Usage, call.Rejection = m.usage, m.rejection
		m.mu.Unlock()
		if askErr != nil {
			call.Error = cmp.Or(askErr.Error(), "failed")
		} else {
			call.Answer, call.Keep = append([]byte{}, answer...), call.Rejection == ""
		}
		if recorded {
			kept, err = a.closeCall(ctx, holder, call)
		}
		if recorded && err != nil && !a.Tolerates(err) {
			return nil, a.Fail(err)
		}
		if kept == nil {
			return answer, cmp.Or(askErr, a.Pass(ctx, seam.AfterAnswer, name, request))
		}
	}
	call = *kept
	return kept.Answer, nil
}

// openCall finds the kept answer to a call, or records the intent to make it.
func (a *Attempt) openCall(ctx context.Context, call *record.Call) (kept *record.Call, holder record.Holder, err error) {
	ctx, cancel := a.Patience(ctx)
	defer cancel()
	_, earlier, err := a.Recall(ctx)
	if err != nil {
		return nil, holder, err
	}
	i := slices.IndexFunc(earlier, func(c record.Call) bool { return c.Keep && slotOf(c) == slotOf(*call) })
	if i >= 0 {
		kept = &earlier[i]
	} else {
		if holder, err = a.Hold(ctx); err != nil {
			return nil, holder, err
		}
		call.Why = a.whyAgain(ctx, *call, earlier)
		var verdict record.Verdict
		if kept, verdict, err = a.Worker.Store.OpenCall(ctx, holder, *call); kept == nil || verdict != "" {
			return nil, holder, cmp.Or(err, a.Obey(verdict, nil))
		}
	}
	if err := a.Reuse(ctx, record.Reuse{Subject: kept.ID}, i >= 0); err != nil && !a.Tolerates(err) {
		return nil, holder, err
	}
	a.Count(MetricAnswersReused, 1)
	return kept, holder, nil
}

// closeCall books a call. If another's answer was kept first, it returns that.
// A superseded attempt still gets its answer, and stops at whatever it does next.
func (a *Attempt) closeCall(ctx context.Context, holder record.Holder, call record.Call) (*record.Call, error) {
	late, cancel := Late(ctx)
	defer cancel()
	late, cancel = a.Patience(late)
	defer cancel()
	if a.HashOnly() {
		call.Answer, call.Keep = nil, false
	}
	if call.Usage != nil && call.Usage.USD != nil {
		a.Count(MetricSpend, int64(math.Round(*call.Usage.USD*1e6)))
	}
	first, verdict, err := a.Worker.Store.CloseCall(late, holder, call)
	if a.Obey(verdict, nil) == nil && first != nil {
		err = a.Reuse(late, record.Reuse{Subject: first.ID}, true)
	}
	return first, err
}

// whyAgain says why a call is made although an earlier attempt had an answer under its name.
func (a *Attempt) whyAgain(ctx context.Context, call record.Call, earlier []record.Call) string {
	if i := slices.IndexFunc(earlier, func(c record.Call) bool { return slotOf(c) == slotOf(call) }); i >= 0 {
		return "the earlier answer was rejected: " + earlier[i].Rejection
	}
	a.journal.mu.Lock()
	i := slices.IndexFunc(earlier, func(c record.Call) bool { return c.Keep && c.Name == call.Name && !a.journal.taken[slotOf(c)] })
	a.journal.mu.Unlock()
	if i < 0 {
		return ""
	}
	before, err := a.Worker.Store.Contents(ctx, earlier[i].Run, []wire.Hash{earlier[i].RequestHash})
	if err != nil || before[0].Err != nil {
		return "the request changed"
	}
	return "the request changed: " + describe(before[0].Value, call.Request)
}

// ReportUsage books usage to the call that ctx belongs to or, outside one, as a call of its own.
func (a *Attempt) ReportUsage(ctx context.Context, usage record.Usage) {
	if m, ok := ctx.Value(makingKey{}).(*making); ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.usage = m.usage.Add(usage)
		return
	}
	holder, err := a.Hold(ctx)
	if holder.Run != 0 {
		_, err = a.closeCall(ctx, holder, record.Call{ID: uuid.Must(uuid.NewV7()), Scope: a.Scope(), RequestHash: wire.Sum(nil), Usage: &usage})
	}
	if err != nil && !a.Tolerates(err) {
		_ = a.Fail(err)
	}
}

// Reject withdraws the answer being made under ctx or else the last one given under name, or under any if it is empty.
func (a *Attempt) Reject(ctx context.Context, name, reason string) error {
	reason = cmp.Or(reason, "no reason was given")
	if m, ok := ctx.Value(makingKey{}).(*making); ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.rejection = reason
		return nil
	}
	call, err := a.journal.withdraw(name)
	if err != nil || !call.Keep {
		return err
	}
	holder, err := a.Hold(ctx)
	var verdict record.Verdict
	if err == nil {
		verdict, err = a.Worker.Store.RejectCall(ctx, holder, call.ID, reason)
	}
	if a.Tolerates(err) {
		return nil
	}
	return a.Obey(verdict, err)
}

func (j *journalInUse) withdraw(name string) (record.Call, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, c := range slices.Backward(j.given) {
		if name == "" || c.Name == name {
			if c.Keep {
				j.given[i].Keep, j.taken[slotOf(c)] = false, false
			}
			return c, nil
		}
	}
	return record.Call{}, fault.Final(fault.Invalid, "this attempt has no answer named %q to reject: call Reject after Journal, with the same name", name)
}
