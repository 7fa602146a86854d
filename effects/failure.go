package effects

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/stepledger/stepledger"
)

// verdict is what a failed request says about a write. Its value is the type of the application error.
type verdict string

const (
	unknown   verdict = "EffectOutcomeUnknown" // it may have happened
	postponed verdict = "EffectPostponed"      // it did not happen, and a retry can help
	refused   verdict = "EffectRefused"        // it did not happen, and a retry would end the same way
)

// failure is a request that did not succeed.
type failure struct {
	verdict verdict
	message string        // holds no secret
	status  int           // zero without a response
	code    string        // the service's own name for the error, where a caller acts on it
	wait    time.Duration // how long the service asked to be left alone
	cause   error         // only ever the context's error: a transport's may quote a secret
}

func (f *failure) Error() string { return f.message }

const (
	// maxWait keeps a garbled Retry-After from parking a node for years.
	maxWait = 24 * time.Hour
	// refusedLookupWait paces a lookup that waits for someone to fix a token or a permission.
	refusedLookupWait = time.Minute
)

// asFailure takes any other error for a mistake in the request or the settings, found before sending.
func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return &failure{verdict: refused, message: err.Error()}
}

// writeError tells Once and Temporal what a failed write means.
func writeError(what string, err error) error {
	f := asFailure(err)
	options := temporal.ApplicationErrorOptions{NonRetryable: f.verdict == refused, NextRetryDelay: f.wait, Cause: f.cause}
	err = temporal.NewApplicationErrorWithOptions(what+": "+f.message, string(f.verdict), options)
	if f.verdict == unknown {
		return err
	}
	return stepledger.NotDone(err)
}

// lookupError is always retryable and never NotDone: a lookup that failed says nothing about the write.
func lookupError(what string, err error) error {
	f := asFailure(err)
	options := temporal.ApplicationErrorOptions{NextRetryDelay: f.wait, Cause: f.cause}
	if f.verdict == refused {
		options.NextRetryDelay = max(f.wait, refusedLookupWait)
	}
	return temporal.NewApplicationErrorWithOptions(what+": looking for an earlier write: "+f.message, "EffectLookupFailed", options)
}

// verdictOf sorts a status outside 2xx by what HTTP itself promises.
func verdictOf(status int) verdict {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return postponed
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return refused
	case http.StatusConflict, 499: // the same write is in flight; a proxy gave up on it
		return unknown
	}
	if status/100 == 4 {
		return refused
	}
	return unknown
}

// retryAfter reads Retry-After, as seconds or as a date.
func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxWait.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return until(h, at)
	}
	return 0
}

// until measures the wait for a time on the service's own clock, where the response gives it.
func until(h http.Header, at time.Time) time.Duration {
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(at.Sub(now), 0), maxWait)
}
