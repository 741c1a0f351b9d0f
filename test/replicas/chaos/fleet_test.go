package chaos

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// witnessHost is the name under which scripts reach this test.
const witnessHost = "witness.example"

// fleet is replicas, all that they depend on, and the record of what is done to them.
type fleet struct {
	t        *testing.T
	history  *History
	postgres *postgrestest.Server
	database string
	bucket   *buckettest.Server
	replicas []*replica
}

// replica reaches the database and the bucket through proxies of its own.
type replica struct {
	*daemontest.Process
	network [2]*postgrestest.Proxy
}

func startFleet(t *testing.T, count int, backend string, tenants []string) *fleet {
	f := &fleet{t: t, history: NewHistory(), postgres: postgrestest.Start(t), bucket: buckettest.Start(t)}
	f.database = f.postgres.NewDatabase(t)
	witness := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		f.history.Record(Operation{Kind: Execute, Value: request.URL.Path[1:]}, func(*Operation) {})
	}))
	t.Cleanup(witness.Close)
	key := filepath.Join(t.TempDir(), "key")
	expect.NoError(t, os.WriteFile(key, []byte(strings.Repeat("5a", 32)), 0o600))

	config := fmt.Sprintf("replicas: {drain_delay: 1ms}\npool: {min: 1}\nhosts: {%s: %q}\ntenants:\n",
		witnessHost, witness.Listener.Addr())
	for _, tenant := range tenants {
		config += fmt.Sprintf("  %s: {sessions: true, grants: [{digest: %q, open: true, network: ['%s:80']}]}\n",
			tenant, filetree.FromMap(appendSkill).Manifest.Digest(), witnessHost)
	}
	blobs := f.bucket.NewURL()
	for range count {
		r := &replica{}
		r.network[0] = postgrestest.NewProxy(t, f.database)
		r.network[1] = postgrestest.NewProxy(t, "http://"+f.bucket.Address)
		proxied, err := url.Parse(r.network[1].URL)
		expect.NoError(t, err)
		// The cache is small, so that reads keep going to the bucket.
		store := fmt.Sprintf("store: {database: %q, blobs: %q, blob_cache: 256KiB, key_file: %q}",
			r.network[0].URL, strings.Replace(blobs, f.bucket.Address, proxied.Host, 1), key)
		r.Process = daemontest.StartProcess(t, daemontest.Options{Backend: backend, Config: config + store})
		f.replicas = append(f.replicas, r)
	}
	return f
}

func (f *fleet) inflict(what string, replica int, do func()) {
	op := f.history.Record(Operation{Kind: Fault, Via: what, Replica: replica}, func(*Operation) { do() })
	f.t.Logf("%7.1fs to %7.1fs: %s", op.Start.Seconds(), op.End.Seconds(), what)
}

// await waits for so many more operations that match. Faults are paced by this, and so suit any machine.
func (f *fleet) await(count int, what string, matches func(Operation) bool) {
	f.t.Helper()
	next := len(f.history.Operations())
	expect.Eventually(f.t, what, func() bool {
		for all := f.history.Operations(); next < len(all); next++ {
			if matches(all[next]) {
				count--
			}
		}
		return count <= 0
	})
}

func isCommit(op Operation) bool { return op.Kind == Append && op.Result == Done }

func isOutage(op Operation) bool { return strings.HasPrefix(op.Error, "STORE_UNAVAILABLE") }

func (f *fleet) awaitServing(replica int) {
	f.t.Helper()
	f.await(1, fmt.Sprint("a commit on replica ", replica), func(op Operation) bool {
		return isCommit(op) && op.Replica == replica
	})
}

// members asks the database itself.
func (f *fleet) members() (count int) {
	conn, err := pgx.Connect(f.t.Context(), f.database)
	expect.NoError(f.t, err)
	defer conn.Close(f.t.Context())
	expect.NoError(f.t, conn.QueryRow(f.t.Context(), "SELECT count(*) FROM replicas").Scan(&count))
	return count
}

func (f *fleet) awaitEviction() {
	expect.Eventually(f.t, "the others to evict the replica", func() bool { return f.members() < len(f.replicas) })
}

// kill crashes a replica just as a script has started somewhere. If it stays down, the others must take over.
func (f *fleet) kill(replica int, staysDown bool) {
	f.await(1, "a script to start", func(op Operation) bool { return op.Kind == Execute })
	f.inflict(fmt.Sprint("kill replica ", replica), replica, func() {
		r := f.replicas[replica]
		if r.Kill(); staysDown {
			f.awaitEviction()
			f.await(3, "commits without the replica", isCommit)
			expect.NoError(f.t, os.RemoveAll(filepath.Join(r.DataDir, "blob-cache")))
		}
		r.Start()
	})
}

func (f *fleet) stopDatabase(what string, stop func()) {
	f.inflict(what, 0, func() {
		stop()
		f.await(5, "calls to miss the database", isOutage)
		f.postgres.Resume()
	})
}

func (f *fleet) stopBucket() {
	f.inflict("stop the bucket", 0, func() {
		f.bucket.Stop()
		f.await(5, "calls to miss the bucket", isOutage)
		f.bucket.Resume(f.t)
	})
}

// cutOff holds all that a replica sends to the store, while callers still reach it. What was held
// arrives after the others have evicted it, taken over its work and collected.
func (f *fleet) cutOff(replica int) {
	f.await(1, "a script to start", func(op Operation) bool { return op.Kind == Execute })
	f.inflict(fmt.Sprint("cut off replica ", replica), replica, func() {
		for _, proxy := range f.replicas[replica].network {
			proxy.Cut()
			defer proxy.Mend()
		}
		f.awaitEviction()
		f.await(5, "commits without the replica", isCommit)
		f.collect((replica + 1) % len(f.replicas))
	})
}
