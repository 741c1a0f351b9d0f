package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/policy"
)

const (
	systemFile   = "/etc/skilld/skilld.yaml"
	maxFileBytes = 4 << 20
	// ociWarm is the default of pool.min on the OCI back end, where a container waits with no shim,
	// in about 2 MiB.
	ociWarm = 16
)

// Flags are the command line's settings. They win over the file's, except that
// SkillsDirs adds to the default tenant's folders.
type Flags struct {
	DataDir    string
	Listen     []string
	SkillsDirs []string
	Backend    string
	Advertise  string
}

// Load reads and checks a file, and the credentials that it names. With no
// path it reads root's or the user's usual file, if there is one. Every error
// is fault.InvalidConfig.
func Load(path string, flags Flags) (*Config, error) {
	workDir, err := os.Getwd()
	if err != nil {
		return nil, fault.New(fault.InvalidConfig, "cannot find the working folder: %v", err)
	}
	f := newFile()
	if path == "" {
		path = defaultFile()
	}
	if path != "" {
		f.File = absolute(path, workDir)
		if err := f.read(path); err != nil {
			return nil, err
		}
	}
	if err := f.applyFlags(flags, workDir); err != nil {
		return nil, fault.New(fault.InvalidConfig, "%v", err)
	}
	f.Policy = f.policy()
	return f.Config, nil
}

func (f *file) read(name string) error {
	data, err := readText(f.File, maxFileBytes)
	if err != nil {
		return fault.New(fault.InvalidConfig, "cannot read the configuration: %v", err).Because(err)
	}
	document, second, err := parse(data)
	switch {
	case err != nil:
		return syntaxError(name, data, err)
	case len(second.Content) > 0 && !isNull(second.Content[0]):
		return fault.New(fault.InvalidConfig,
			"%s:%d: a second YAML document begins here: remove the --- line", name, second.Line)
	case len(document.Content) == 0:
		return nil
	}
	d := &decoder{file: name, dir: filepath.Dir(f.File)}
	f.decode(value{decoder: d, node: document.Content[0], line: document.Content[0].Line})
	if err := d.err(); err != nil {
		return cmp.Or(explainPaste(name, data, 0), err)
	}
	return nil
}

// readText returns a file as UTF-8.
func readText(path string, limit int64) ([]byte, error) {
	opened, err := os.Open(path) //nolint:gosec // The operator names the file.
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	data, err := io.ReadAll(io.LimitReader(opened, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over %d bytes", path, limit)
	}
	return textfile.Decode(data), err
}

func (f *file) applyFlags(flags Flags, workDir string) (err error) {
	if len(flags.Listen) > 0 {
		f.Listen, f.listenPlace = nil, "--listen"
	}
	for _, text := range flags.Listen {
		address, err := ParseAddress(text, workDir)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		f.Listen = append(f.Listen, address)
	}
	for _, address := range f.Listen {
		if err := f.TLS.check(address); err != nil {
			return fmt.Errorf("%s: %w", f.listenPlace, err)
		}
	}
	if flags.Advertise != "" {
		if f.Replicas.Advertise, err = parseHostPort(flags.Advertise); err != nil {
			return fmt.Errorf("--advertise: %w", err)
		}
	}
	f.Backend = cmp.Or(flags.Backend, f.Backend)
	if !slices.Contains(backends(), f.Backend) {
		return fmt.Errorf("--backend: there is no back end %q: choose from %s", f.Backend, strings.Join(backends(), ", "))
	}
	if f.Backend == "oci" && !f.sizesPool {
		f.Pool.Min, f.Pool.Max = ociWarm, f.Pool.Max+ociWarm
	}
	if err := f.checkKubernetes(); err != nil {
		return err
	}
	for _, dir := range flags.SkillsDirs {
		addSkillsDirs(f.owner(policy.DefaultTenant), absolute(dir, workDir))
	}
	if flags.DataDir != "" {
		f.DataDir = absolute(flags.DataDir, workDir)
	}
	if f.DataDir == "" {
		f.DataDir, err = defaultDataDir(os.Geteuid())
	}
	return err
}

func backends() []string { return []string{"docker", "oci", "kubernetes"} }

// defaultFile returns this user's usual file, if it exists. Only root gets the
// system's file, whose socket and data folder belong to the system's daemon.
func defaultFile() string {
	path := systemFile
	if os.Geteuid() != 0 {
		dir, err := os.UserConfigDir()
		if err != nil {
			return ""
		}
		path = filepath.Join(dir, "skilld", "skilld.yaml")
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}

func defaultDataDir(uid int) (string, error) {
	if uid == 0 {
		return "/var/lib/skilld", nil
	}
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "skilld"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no default data folder, since %w: give --data-dir", err)
	}
	return filepath.Join(home, ".local", "share", "skilld"), nil
}
