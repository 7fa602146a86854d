// Package inventory reads the file that the example investigates: a cloud account's assets, and the
// advisories to check them against.
package inventory

import (
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The limits keep an inventory well within one Temporal payload.
const (
	maxBytes      = 1 << 20
	maxAssets     = 5000
	maxAdvisories = 200
	maxName       = 200
)

// Inventory is a cloud account.
type Inventory struct {
	Account    string     `json:"account"`
	Assets     []Asset    `json:"assets"`
	Advisories []Advisory `json:"advisories,omitempty"`
}

// Kind says which of an Asset's fields apply.
type Kind string

// The kinds of asset.
const (
	User   Kind = "user"
	Host   Kind = "host"
	Bucket Kind = "bucket"
)

// Asset is a user, a host or a bucket.
type Asset struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`

	Admin      bool `json:"admin,omitempty"` // a user
	MFA        bool `json:"mfa,omitempty"`
	KeyAgeDays int  `json:"key_age_days,omitempty"`

	Ports    []int              `json:"ports,omitempty"` // a host
	Packages map[string]Version `json:"packages,omitempty"`

	Public    bool `json:"public,omitempty"`    // a host or a bucket
	Encrypted bool `json:"encrypted,omitempty"` // a bucket
}

// Advisory is a flaw in every version of a package before FixedIn.
type Advisory struct {
	ID      string  `json:"id"`
	Package string  `json:"package"`
	FixedIn Version `json:"fixed_in"`
	CVSS    float64 `json:"cvss"`
	Summary string  `json:"summary,omitempty"`
}

// Affects reports whether the asset runs a flawed version.
func (a Advisory) Affects(asset Asset) bool {
	installed, ok := asset.Packages[a.Package]
	return ok && slices.Compare(installed.numbers(), a.FixedIn.numbers()) < 0
}

// Version is numbers joined by dots, such as 1.10.2.
type Version string

var versionForm = regexp.MustCompile(`^\d{1,9}(\.\d{1,9}){0,5}$`)

// numbers pads with zeros, so that 1.2 equals 1.2.0.
func (v Version) numbers() []int {
	parts := strings.Split(string(v), ".")
	numbers := make([]int, max(len(parts), 6))
	for i, part := range parts {
		numbers[i], _ = strconv.Atoi(part) // clean has checked it
	}
	return numbers
}

//go:embed sample.json
var sample []byte

// Sample returns an invented account, with invented software and advisories. 22 of them affect it.
func Sample() Inventory {
	inv, err := parse(sample)
	if err != nil {
		panic(err)
	}
	return inv
}

// clean evens out letter case and spaces, and returns the first fault.
func (inv *Inventory) clean() error {
	switch err := cleanName("account", &inv.Account); {
	case err != nil:
		return err
	case len(inv.Assets) == 0:
		return errors.New(`it lists no "assets"`)
	case len(inv.Assets) > maxAssets || len(inv.Advisories) > maxAdvisories:
		return fmt.Errorf("it has %d assets and %d advisories, and the limits are %d and %d; split it",
			len(inv.Assets), len(inv.Advisories), maxAssets, maxAdvisories)
	}
	assets, advisories := map[string]bool{}, map[string]bool{}
	for i := range inv.Assets {
		a := &inv.Assets[i]
		if err := errors.Join(a.clean(), claim(assets, a.ID)); err != nil {
			return fmt.Errorf("asset %d (%.60q): %w", i+1, a.ID, err)
		}
	}
	for i := range inv.Advisories {
		a := &inv.Advisories[i]
		if err := errors.Join(a.clean(), claim(advisories, a.ID)); err != nil {
			return fmt.Errorf("advisory %d (%.60q): %w", i+1, a.ID, err)
		}
	}
	return nil
}

func (a *Asset) clean() error {
	a.Kind = Kind(fold(string(a.Kind)))
	if !slices.Contains([]Kind{User, Host, Bucket}, a.Kind) {
		return fmt.Errorf("kind is %.60q; want user, host or bucket", a.Kind)
	}
	if a.KeyAgeDays < 0 || slices.ContainsFunc(a.Ports, func(p int) bool { return p < 1 || p > 65535 }) {
		return errors.New("key_age_days must not be negative, and ports must be from 1 to 65535")
	}
	packages := make(map[string]Version, len(a.Packages))
	for name, version := range a.Packages {
		if err := version.clean(); err != nil {
			return fmt.Errorf("package %.60q: %w", name, err)
		}
		packages[fold(name)] = version
	}
	a.Packages = packages
	return cleanName("id", &a.ID)
}

func (a *Advisory) clean() error {
	if a.CVSS <= 0 || a.CVSS > 10 {
		return fmt.Errorf("cvss is %v; want a score from 0.1 to 10", a.CVSS)
	}
	if err := a.FixedIn.clean(); err != nil {
		return fmt.Errorf("fixed_in: %w", err)
	}
	a.ID, a.Package = strings.ToUpper(a.ID), fold(a.Package)
	return errors.Join(cleanName("id", &a.ID), cleanName("package", &a.Package))
}

func (v *Version) clean() error {
	*v = Version(strings.TrimPrefix(fold(string(*v)), "v"))
	if !versionForm.MatchString(string(*v)) {
		return fmt.Errorf(`the version is %.60q; want numbers joined by dots, such as "1.10.2"`, *v)
	}
	return nil
}

func cleanName(field string, name *string) error {
	*name = strings.TrimSpace(*name)
	if *name == "" || len(*name) > maxName || strings.ContainsFunc(*name, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return fmt.Errorf("%q must be printable text of 1 to %d bytes", field, maxName)
	}
	return nil
}

func claim(seen map[string]bool, id string) error {
	if seen[id] {
		return errors.New("its id is used twice")
	}
	seen[id] = true
	return nil
}

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }
