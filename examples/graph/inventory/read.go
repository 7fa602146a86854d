package inventory

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read reads an inventory from a JSON file, in UTF-8 or, with a byte order mark, UTF-16.
func Read(path string) (Inventory, error) {
	f, err := os.Open(path)
	if err != nil {
		return Inventory{}, fmt.Errorf("inventory: %w", err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return Inventory{}, fmt.Errorf("inventory: %w", err)
	}
	inv, err := parse(data)
	if err != nil {
		return Inventory{}, fmt.Errorf("inventory %s: %w", path, err)
	}
	return inv, nil
}

func parse(data []byte) (inv Inventory, err error) {
	switch {
	case len(data) > maxBytes:
		return inv, errors.New("it is larger than the limit of 1 MiB; split it")
	case len(bytes.TrimSpace(data)) == 0:
		return inv, errors.New("it is empty")
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return inv, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	at := func(offset int64, err error) error {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(data[:offset], []byte("\n")), err)
	}
	err = json.Unmarshal(data, &inv)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return inv, at(e.Offset, fmt.Errorf("not JSON: %w", e))
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return inv, at(e.Offset, fmt.Errorf("%s: want %s, not %.40s", strings.TrimSuffix("inventory."+e.Field, "."), describe(e.Type), e.Value))
	}
	if err != nil {
		return inv, err
	}
	d := json.NewDecoder(bytes.NewReader(data))
	if err := checkKeys(d, reflect.TypeFor[Inventory]()); err != nil {
		return inv, at(d.InputOffset(), err)
	}
	err = inv.clean()
	return inv, err
}

// checkKeys walks a value that decoded as t, and refuses keys that decoding passed over in silence: a
// mistyped or repeated "public" would hide a finding.
func checkKeys(d *json.Decoder, t reflect.Type) error {
	open, err := d.Token()
	if _, nested := open.(json.Delim); err != nil || !nested {
		return err
	}
	seen := map[string]bool{}
	for d.More() {
		var key string
		if t.Kind() != reflect.Slice {
			token, _ := d.Token() // the syntax is known to be good
			key, _ = token.(string)
			if seen[fold(key)] {
				return fmt.Errorf("the key %.60q appears twice", key)
			}
			seen[fold(key)] = true
		}
		inner, err := typeUnder(t, key)
		if err != nil {
			return err
		}
		if err := checkKeys(d, inner); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return err
}

func typeUnder(t reflect.Type, key string) (reflect.Type, error) {
	if t.Kind() != reflect.Struct {
		return t.Elem(), nil
	}
	var known []string
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if strings.EqualFold(name, key) {
			return field.Type, nil
		}
		known = append(known, name)
	}
	return nil, fmt.Errorf("unknown key %.60q; want one of %s", key, strings.Join(known, ", "))
}

func describe(t reflect.Type) string {
	return map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Float64: "a number", reflect.String: "text in quotes",
		reflect.Slice: "a list", reflect.Map: "an object", reflect.Struct: "an object",
	}[t.Kind()]
}
