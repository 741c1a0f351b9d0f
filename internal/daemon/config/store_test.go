package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestKeyFileAsPeopleSaveIt(t *testing.T) {
	dir, digits := t.TempDir(), strings.Repeat("0123456789abcdef", 4)
	loadWith := func(store, key string) (*Config, error) {
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "key"), []byte(key), 0o600))
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "skilld.yaml"), []byte("store: {"+store+"}"), 0o600))
		return Load(filepath.Join(dir, "skilld.yaml"), Flags{})
	}
	want, err := loadWith("key_file: key", digits)
	expect.NoError(t, err)
	utf16 := "\xff\xfe" + strings.Join(strings.Split(digits+"\r\n", ""), "\x00") + "\x00"
	for _, key := range []string{digits + "\n", digits + "\r\n", "\ufeff" + digits, strings.ToUpper(digits), " " + digits + "\n\n", utf16} {
		got, err := loadWith("key_file: key", key)
		if err != nil || got.Store.Keys.Current.IsZero() || len(want.NeedRestart(got)) > 0 {
			t.Errorf("%q is not the same key: %v", key, err)
		}
	}
	if other, err := loadWith("key_file: key", strings.Repeat("1", 64)); err != nil || fmt.Sprint(want.NeedRestart(other)) != "[store]" {
		t.Errorf("another key needs no restart: %v", err)
	}
	for _, bad := range []struct{ store, key, phrase string }{
		{"key_file: key", "", "64 hex digits"},
		{"key_file: key", digits[:62], "64 hex digits"},
		{"key_file: key", digits + "\n" + digits, "64 hex digits"},
		{"key_file: absent", digits, "absent: no such file"},
		{"key_file: " + digits, digits, "put it in a file"},
		{"old_key_file: key", digits, "set key_file"},
		{"database: 'postgres://u:" + digits + "@db/x', blobs: 'file:///blobs'", digits, "set key_file"},
		{"database: 'mysql://u:" + digits + "@db/x'", digits, "postgres://"},
		{"database: 'host=db password=" + digits + "'", digits, "postgres://"},
		{"database: 'postgres://u:" + digits + "/?@db/x'", digits, "percent-encoded"},
		{"database: 'postgres://u:12/" + digits + "@db/x'", digits, "percent-encoded"},
		{"database: 'postgres://u:12?" + digits + "@db/x'", digits, "percent-encoded"},
	} {
		_, err := loadWith(bad.store, bad.key)
		if expect.Refused(t, err, fault.InvalidConfig, bad.phrase); strings.Contains(err.Error(), digits[:16]) {
			t.Errorf("the error shows the key: %v", err)
		}
	}
}
