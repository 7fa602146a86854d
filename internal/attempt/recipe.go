package attempt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/stepledger/stepledger/internal/delta"
	"github.com/stepledger/stepledger/internal/record"
	"github.com/stepledger/stepledger/internal/wire"
)

// These bound the answers that one recipe may quote.
const (
	maxHints     = 64
	maxHintBytes = 8 << 20
)

// base is the last answered call under a name, which the next request is likely to extend.
type base struct {
	id      uuid.UUID
	request []byte // as stored; nil if the call was replayed
	given   int    // how many calls had ended before it
}

// remember makes the call the base of the next one under its name.
func (j *journaling) remember() {
	if j.spec.Stored == nil || j.spec.Tool || !j.stored {
		return
	}
	j.journal.mu.Lock()
	defer j.journal.mu.Unlock()
	if j.journal.latest == nil {
		j.journal.latest = map[string]base{}
	}
	j.journal.latest[j.call.Name] = base{j.call.ID, j.request, len(j.journal.given)}
}

// prepareRequest fills in what is stored of a request that is about to be made.
func (j *journaling) prepareRequest(ctx context.Context) {
	request := j.spec.Request
	if j.spec.Stored != nil {
		request = j.spec.Stored()
	}
	switch {
	case j.HashOnly():
		return
	case j.spec.Stored == nil:
		j.call.Request = request
	default:
		j.request = request
		recipe, err := j.recipe(ctx)
		if err != nil { // A request is stored only to be looked at, so the call goes on.
			j.Logger().Warn("a request is not stored", zap.String("call", j.call.Name), zap.Error(err))
		}
		j.call.Recipe, j.call.RecipeHash = recipe, wire.Sum(recipe)
	}
	j.call.Why = j.whyAgain(ctx, request)
}

// recipe writes the request in terms of the last one under its name, and of the answers since.
// A tool's arguments have no such base, and quote the model's last answer.
func (j *journaling) recipe(ctx context.Context) ([]byte, error) {
	var r delta.Recipe
	var hints []byte
	j.journal.mu.Lock()
	b, based := j.journal.latest[j.call.Name]
	for _, e := range slices.Backward(j.journal.given[b.given:]) {
		usable := e.stored && len(e.Answer) > 0 && len(hints)+len(e.Answer) <= maxHintBytes
		if usable && len(r.Hints) < maxHints && (based || !e.Tool) {
			r.Hints, hints = append(r.Hints, e.ID), append(hints, e.Answer...)
			if !based {
				break
			}
		}
	}
	j.journal.mu.Unlock()
	if based && b.request == nil {
		// It is read back, since another redactor may have stored it. If it is gone, this one stands alone.
		b.request, _ = RequestOf(ctx, j.Worker.Store, j.earlier, b.id)
	}
	if b.request != nil {
		r.Base = b.id
	}
	var err error
	if r.Delta, err = delta.Encode(j.request, b.request, hints); err != nil {
		return nil, err
	}
	return r.Bytes(), nil
}

// RequestOf reads back what was stored of a call's request. calls is what Store.Recall lists for its scope.
func RequestOf(ctx context.Context, store record.Store, calls []record.Call, id uuid.UUID) ([]byte, error) {
	byID := map[uuid.UUID]record.Call{}
	for _, c := range calls {
		byID[c.ID] = c
	}
	target, ok := byID[id]
	if !ok {
		return nil, fmt.Errorf("call %s is not stored", id)
	}
	if target.RecipeHash.IsZero() {
		contents, err := store.Contents(ctx, target.Run, []wire.Hash{target.RequestHash})
		if err != nil {
			return nil, err
		}
		return contents[0].Value, contents[0].Err
	}
	recipes, err := recipesNamed(ctx, store, calls, target.Name)
	if err != nil {
		return nil, err
	}
	var chain []delta.Recipe
	for id != uuid.Nil {
		r, err := delta.ParseRecipe(recipes[byID[id].RecipeHash])
		if err != nil || len(chain) > len(calls) {
			return nil, errors.Join(fmt.Errorf("the request of call %s is missing or damaged", id), err)
		}
		chain, id = append(chain, r), r.Base
	}
	var request []byte
	for _, r := range slices.Backward(chain) {
		var hints []byte
		for _, hint := range r.Hints {
			if byID[hint].Answer == nil {
				return nil, fmt.Errorf("the request quotes the answer to call %s, which is missing", hint)
			}
			hints = append(hints, byID[hint].Answer...)
		}
		if request, err = delta.Apply(r.Delta, request, hints); err != nil {
			return nil, err
		}
	}
	return request, nil
}

// recipesNamed reads the recipes of the calls under a name, in one query for each run that made some.
func recipesNamed(ctx context.Context, store record.Store, calls []record.Call, name string) (map[wire.Hash][]byte, error) {
	byRun := map[record.Run][]wire.Hash{}
	for _, c := range calls {
		if c.Name == name {
			byRun[c.Run] = append(byRun[c.Run], c.RecipeHash)
		}
	}
	recipes := map[wire.Hash][]byte{}
	for run, hashes := range byRun {
		contents, err := store.Contents(ctx, run, hashes)
		if err != nil {
			return nil, err
		}
		for i, c := range contents {
			if c.Err == nil {
				recipes[hashes[i]] = c.Value
			}
		}
	}
	return recipes, nil
}

// whyAgain says why a call is made although an earlier attempt had an answer under its name.
// Only the first changed request is explained: in a conversation, the rest follow from it.
func (j *journaling) whyAgain(ctx context.Context, request []byte) string {
	for _, c := range slices.Backward(j.earlier) {
		if slotOf(c) == slotOf(j.call) && c.Rejection != "" {
			return "the earlier answer was rejected: " + c.Rejection
		}
	}
	j.journal.mu.Lock()
	i := slices.IndexFunc(j.earlier, func(c record.Call) bool { return c.Keep && c.Name == j.call.Name && !j.journal.taken[slotOf(c)] })
	j.journal.mu.Unlock()
	if i < 0 || !j.journal.first("why "+j.call.Name) {
		return ""
	}
	before, err := RequestOf(ctx, j.Worker.Store, j.earlier, j.earlier[i].ID)
	switch {
	case err != nil:
		return "the request changed"
	case slices.Equal(before, request):
		return "the request changed where it is redacted"
	}
	return "the request changed: " + describe(before, request)
}
