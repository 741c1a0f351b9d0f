// Package indextest serves a Python index and an npm registry on loopback,
// with packages that a test makes.
package indextest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/skilld/skilld/test/kit/expect"
)

// The index's name inside a sandbox, and its two URLs. Map Host to [Index.Addr]
// under the configuration's hosts.
const (
	Host      = "packages.test"
	PythonURL = "http://" + Host + "/simple"
	NPMURL    = "http://" + Host + "/npm"
)

// TLSHost is the name in httptest's certificate. Map it to [Index.TLSAddr].
const TLSHost = "example.com"

// Index is both indexes, behind one listener.
type Index struct {
	// Addr is the listener's address and port, and TLSAddr that of one which
	// serves the same as TLSHost.
	Addr, TLSAddr string
	// CAFile holds the certificate for TLSHost.
	CAFile string

	t         testing.TB
	mu        sync.Mutex
	files     map[string][]byte         // by URL path
	versions  map[string]map[string]any // npm's manifests, by name and version
	downloads int
	paused    sync.RWMutex
}

// NewIndex starts an empty index, which stops with the test.
func NewIndex(t testing.TB) *Index {
	index := &Index{t: t, files: map[string][]byte{}, versions: map[string]map[string]any{}}
	server := httptest.NewServer(http.HandlerFunc(index.serve))
	t.Cleanup(server.Close)
	index.Addr = server.Listener.Addr().String()
	secure := httptest.NewTLSServer(http.HandlerFunc(index.serve))
	t.Cleanup(secure.Close)
	index.TLSAddr, index.CAFile = secure.Listener.Addr().String(), filepath.Join(t.TempDir(), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
	expect.NoError(t, os.WriteFile(index.CAFile, certificate, 0o600))
	return index
}

// Pause leaves requests unanswered until resume is called, or the test ends.
func (x *Index) Pause() (resume func()) {
	x.paused.Lock()
	resume = sync.OnceFunc(x.paused.Unlock)
	x.t.Cleanup(resume)
	return resume
}

// Downloads counts the wheels and tarballs that were fetched.
func (x *Index) Downloads() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.downloads
}

func (x *Index) serve(w http.ResponseWriter, r *http.Request) {
	x.paused.RLock()
	defer x.paused.RUnlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	content, ok := x.files[r.URL.Path]
	switch {
	case !ok:
		http.NotFound(w, r)
		return
	case strings.HasSuffix(r.URL.Path, ".whl") || strings.HasSuffix(r.URL.Path, ".tgz"):
		x.downloads++
	case strings.HasPrefix(r.URL.Path, "/simple/"):
		w.Header().Set("Content-Type", "text/html")
	default:
		w.Header().Set("Content-Type", "application/json")
	}
	_, _ = w.Write(content) // a client that has gone fails its own test
}

// AddWheel publishes a Python package with a normalised name. A path that
// begins with "dist-info/" goes into the wheel's metadata folder.
func (x *Index) AddWheel(name, version string, files map[string]string, requires ...string) {
	x.t.Helper()
	stem := strings.ReplaceAll(name, "-", "_") + "-" + version
	metadata := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, version)
	for _, requirement := range requires {
		metadata += "Requires-Dist: " + requirement + "\n"
	}
	all := map[string]string{
		"dist-info/METADATA": metadata,
		"dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"dist-info/RECORD":   "",
	}
	maps.Copy(all, files)
	// An installer goes by the record to remove a version.
	for file := range all {
		all["dist-info/RECORD"] += strings.Replace(file, "dist-info/", stem+".dist-info/", 1) + ",,\n"
	}
	tree := fstest.MapFS{}
	for file, content := range all {
		tree[strings.Replace(file, "dist-info/", stem+".dist-info/", 1)] = &fstest.MapFile{Data: []byte(content), Mode: 0o644}
	}
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	expect.NoError(x.t, errors.Join(archive.AddFS(tree), archive.Close()))

	x.mu.Lock()
	defer x.mu.Unlock()
	file, page := "/wheels/"+stem+"-py3-none-any.whl", "/simple/"+name+"/"
	x.files[file] = wheel.Bytes()
	x.files[page] = fmt.Appendf(x.files[page], "<a href=%q>%s</a>\n", file, html.EscapeString(path.Base(file)))
}

// AddNPM publishes an npm package as the latest of its name, and returns its
// integrity for a lock file. The manifest holds further fields of its package.json.
func (x *Index) AddNPM(name, version string, files map[string]string, manifest map[string]any) (integrity string) {
	x.t.Helper()
	fields := map[string]any{"name": name, "version": version}
	maps.Copy(fields, manifest)
	tree := fstest.MapFS{"package/package.json": {Data: x.encode(fields), Mode: 0o644}}
	for file, content := range files {
		tree["package/"+file] = &fstest.MapFile{Data: []byte(content), Mode: 0o644}
	}
	var tarball bytes.Buffer
	compressor := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressor)
	expect.NoError(x.t, errors.Join(archive.AddFS(tree), archive.Close(), compressor.Close()))
	sum := sha512.Sum512(tarball.Bytes())
	integrity = "sha512-" + base64.StdEncoding.EncodeToString(sum[:])

	x.mu.Lock()
	defer x.mu.Unlock()
	file := fmt.Sprintf("/npm/%s/-/%s-%s.tgz", name, path.Base(name), version)
	x.files[file] = tarball.Bytes()
	fields["dist"] = map[string]string{"tarball": "http://" + Host + file, "integrity": integrity}
	if x.versions[name] == nil {
		x.versions[name] = map[string]any{}
	}
	x.versions[name][version] = fields
	x.files["/npm/"+name] = x.encode(map[string]any{"name": name, "dist-tags": map[string]string{"latest": version}, "versions": x.versions[name]})
	return integrity
}

func (x *Index) encode(value any) []byte {
	encoded, err := json.Marshal(value)
	expect.NoError(x.t, err)
	return encoded
}
