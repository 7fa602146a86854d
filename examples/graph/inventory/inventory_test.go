package inventory

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func read(t *testing.T, text string) (Inventory, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "inventory.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestFileAsPeopleSaveItReadsLikeTheSample(t *testing.T) {
	clean := string(sample)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"BOM":    "\uFEFF" + clean,
		"UTF-16": utf16,
		"CRLF":   strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"case and spaces": strings.NewReplacer(`"kind": "host"`, `"Kind": " HOST"`, `"tlskit": "3`, `"TLSKit": "v3`,
			"CVE-", "cve-", `"web-1"`, `" web-1 "`).Replace(clean),
	} {
		if got, err := read(t, text); err != nil || !reflect.DeepEqual(got, Sample()) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadFileGetsAnErrorThatNamesTheCause(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(string(sample), from, to, 1) }
	for want, text := range map[string]string{
		"it is empty":                         " \n",
		"limit of 1 MiB":                      strings.Repeat(" ", 2<<20),
		"not UTF-8":                           edit("alice", "al\xefce"),
		"line 1: not JSON":                    "id,kind\n",
		"line 1: inventory: want an object":   "[]",
		`no "assets"`:                         `{"account": "a"}`,
		"5001 assets":                         `{"account": "a", "assets": [` + strings.Repeat("{},", 5000) + "{}]}",
		`line 7: unknown key "pubic"`:         edit(`"public"`, `"pubic"`),
		`line 4: the key "MFA" appears twice`: edit(`"mfa": true`, `"mfa": true, "MFA": false`),
		"admin: want true or false":           edit(`"admin": true`, `"admin": "yes"`),
		`asset 1 ("alice"): kind is "robot"`:  edit(`"user"`, `"robot"`),
		"its id is used twice":                edit("web-2", "web-1"),
		`"account" must be printable`:         edit("acme-prod", `\u001b[2J`),
		`the version is "1.9.4-rc1"`:          edit("1.9.4", "1.9.4-rc1"),
		"cvss is 75":                          edit("7.5", "75"),
		"ports must be":                       edit("443", "0"),
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	advisory := Advisory{Package: "p", FixedIn: "1.10.0"}
	for version, want := range map[Version]bool{"1.9.4": true, "1": true, "1.10": false, "1.10.0.1": false, "2": false} {
		if got := advisory.Affects(Asset{Packages: map[string]Version{"p": version}}); got != want {
			t.Errorf("%s: affected is %t, want %t", version, got, want)
		}
	}
}
