package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

func TestFindCgroups(t *testing.T) {
	v1 := fstest.MapFS{"cpu,cpuacct/cgroup.procs": {}, "cpuset/cgroup.procs": {}, "devices/cgroup.procs": {}, "memory/cgroup.procs": {}, "pids/cgroup.procs": {}}
	for name, c := range map[string]struct {
		files         fstest.MapFS
		used, lacking string
	}{
		"v1":                {files: v1, used: "cpu,cpuacct devices memory pids"},
		"v1 with one":       {files: fstest.MapFS{"cpu/cgroup.procs": {}, "memory/unmounted": {}}, lacking: "memory, pids, devices"},
		"v2":                {files: fstest.MapFS{"cgroup.controllers": {Data: []byte("cpuset cpu io memory pids\n")}}, used: "."},
		"v2 without memory": {files: fstest.MapFS{"cgroup.controllers": {Data: []byte("cpu pids\n")}}, lacking: "memory"},
	} {
		root := t.TempDir()
		must(t, os.CopyFS(root, c.files))
		found, err := findCgroups(root, "id")
		var used []string
		for _, dir := range strings.Fields(c.used) {
			used = append(used, filepath.Join(root, dir))
		}
		refused := errors.Is(err, fault.SandboxUnsupported) && strings.Contains(err.Error(), "controllers "+c.lacking+" beneath")
		if !slices.Equal(found.used, used) || refused != (c.lacking != "") {
			t.Errorf("%s: got %v and %v", name, found.used, err)
		}
	}
}

func TestOnlyALoadedProfileIsAskedFor(t *testing.T) {
	list := filepath.Join(t.TempDir(), "profiles")
	if got := appArmorProfile(list); got != "" {
		t.Errorf("without AppArmor: got %q", got)
	}
	for loaded, want := range map[string]string{
		"runc (unconfined)\ndocker-default (enforce)\n":              "docker-default",
		"my-docker-default (enforce)\ndocker-default-2 (complain)\n": "",
	} {
		must(t, os.WriteFile(list, []byte(loaded), 0o600))
		if got := appArmorProfile(list); got != want {
			t.Errorf("of %q: got %q, want %q", loaded, got, want)
		}
	}
}

func TestCrunIsNotTakenWhereAppArmorHasAProfileForIt(t *testing.T) {
	sandboxtest.Root(t, "runc", "crun")
	list := filepath.Join(t.TempDir(), "profiles")
	for loaded, want := range map[string]string{
		"runc (unconfined)\ndocker-default (enforce)\n": "crun",
		"docker-default (enforce)\ncrun (unconfined)\n": "runc",
	} {
		must(t, os.WriteFile(list, []byte(loaded), 0o600))
		chosen, err := loadRuntime("", list)
		if must(t, err); !strings.HasPrefix(chosen.version, want) {
			t.Errorf("with %q: got %s, want %s", loaded, chosen.version, want)
		}
		if _, err := loadRuntime("crun", list); errors.Is(err, fault.SandboxUnsupported) != (want == "runc") {
			t.Errorf("with %q, naming crun gave %v", loaded, err)
		}
	}
}

func unpackInto(t *testing.T, dir string, headers ...tar.Header) error {
	sandboxtest.Root(t)
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		must(t, writer.WriteHeader(&header))
	}
	root, err := os.OpenRoot(dir)
	must(t, errors.Join(err, writer.Close()))
	defer root.Close()
	return unpack(root, &archive)
}

func TestUnpackGivesNoPrivileges(t *testing.T) {
	dir, then := t.TempDir(), time.Unix(1e9, 0)
	must(t, unpackInto(t, dir,
		tar.Header{Name: "bin/su", Mode: 0o6755, Gid: 1 << 20, ModTime: then},
		tar.Header{Name: "device", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}))
	info, err := os.Stat(filepath.Join(dir, "bin/su"))
	must(t, err)
	if owner := info.Sys().(*syscall.Stat_t); info.Mode() != 0o755 || owner.Uid != firstHostID || owner.Gid != firstHostID+nobody || !info.ModTime().Equal(then) {
		t.Errorf("got mode %v, owner %d:%d, time %v", info.Mode(), owner.Uid, owner.Gid, info.ModTime())
	}
	if _, err := os.Lstat(filepath.Join(dir, "device")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the device: %v", err)
	}
}

func TestUnpackStaysInside(t *testing.T) {
	outside := t.TempDir()
	link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}
	for _, entry := range []tar.Header{{Name: "../file"}, {Name: "link/file"}, {Name: "link", Typeflag: tar.TypeDir, Mode: 0o777}} {
		inside, err := os.MkdirTemp(outside, "")
		must(t, err)
		if err := unpackInto(t, inside, link, entry); err == nil || exists(filepath.Join(outside, "file")) {
			t.Errorf("%s was unpacked: %v", entry.Name, err)
		}
	}
}
