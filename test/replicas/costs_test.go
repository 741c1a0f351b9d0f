package replicas

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// The columns of the table of costs.
var columns = []string{
	"Round trips", "Statements", "Commits", "WAL bytes", "Bucket requests", "Bucket bytes", "skilld ms", "PostgreSQL ms",
}

// costs has a value for each column.
type costs [8]float64

// meter counts what two replicas use of their store, and of the processor.
type meter struct {
	t                           *testing.T
	network                     *postgrestest.Proxy
	database                    *pgx.Conn
	bucketRequests, bucketBytes atomic.Int64
	replicas                    []*daemontest.Process
	// resting is what they use in a second with nothing to do.
	resting costs
}

// TestCosts prints the tables from which docs/replicas.md calculates.
func TestCosts(t *testing.T) {
	if os.Getenv("SKILLD_TEST_COSTS") == "" {
		t.Skip("this only measures: run `make replica-costs`")
	}
	m := newMeter(t, "tenants: {acme: {sessions: true, own_code: true, session_limits: {background: 100}}, "+
		"bounded: {own_code: true, concurrency: 8}}\ndefaults: {memory: 128MiB}\n")
	a, b, started := m.replicas[0], m.replicas[1], time.Now()
	token := a.Token("acme")
	onA, onB := a.Dial(client.Options{Token: token}), b.Dial(client.Options{Token: token})
	bounded := a.Dial(client.Options{Token: a.Token("bounded")})
	for _, caller := range []*client.Client{onA, bounded} {
		daemontest.Upload(t, caller, "tool", map[string]string{"scripts/nothing.sh": "true"})
	}
	const write = "head -c 10240 /dev/urandom > file"
	inWorkspace := command("", write)
	inWorkspace.Workspace = "files"

	// Each replica collects garbage a minute after its start, and that must fall in no row.
	time.Sleep(time.Until(started.Add(70 * time.Second)))
	heading("One of", columns...)
	m.resting = m.perSecond()
	row("A replica at rest, each second", m.resting, 2)
	for _, each := range []struct {
		name    string
		caller  *client.Client
		request *v1.RunScriptRequest
	}{
		{"A run", onA, daemontest.Script("tool", "scripts/nothing.sh")},
		{"A run of a tenant with `concurrency`", bounded, daemontest.Script("tool", "scripts/nothing.sh")},
		{"A run that writes 10 KiB to a workspace", onA, inWorkspace},
		{"A session's command that writes nothing", onA, command("work", "true")},
		{"A session's command that writes 10 KiB", onA, command("work", write)},
		{"The same, passed on by another replica", onB, command("work", write)},
	} {
		const times = 20
		run := func() { daemontest.Prints(t, each.caller, each.request, "") }
		run()
		row(each.name, m.during(func() {
			for range times {
				run()
			}
		}), times)
	}

	memory := map[string]float64{}
	open := func(name string, count int, one func(i int)) {
		before := m.residentBytes()
		for i := range count {
			one(i)
		}
		memory[name] = (m.residentBytes() - before) / float64(count)
		each := m.perSecond()
		row(name+", each second", each, float64(count))
		m.resting = m.resting.plus(each, 1)
	}
	open("An open MCP session", 100, func(int) { connect(t, a, protocols["an MCP session"], a.Token("acme")) })
	open("A session with a sleeping process", 10, func(i int) {
		daemontest.Prints(t, onA, command(fmt.Sprint("s", i), sleeper), "")
	})
	heading("One of", "KiB of skilld's resident memory")
	for name, bytes := range memory {
		fmt.Printf("| %s | %.0f |\n", name, bytes/1024)
	}
}

func newMeter(t *testing.T, config string) *meter {
	m, shared := &meter{t: t}, newStore(t)
	direct := postgrestest.Start(t, "shared_preload_libraries=pg_stat_statements", "fsync=on")
	shared.database = direct.NewDatabase(t)
	var err error
	m.database, err = pgx.Connect(t.Context(), "postgres://postgres:"+url.QueryEscape(postgrestest.Password)+"@"+direct.Address)
	expect.NoError(t, err)
	t.Cleanup(func() { _ = m.database.Close(t.Context()) })
	_, err = m.database.Exec(t.Context(), "CREATE EXTENSION pg_stat_statements")
	expect.NoError(t, err)
	m.network = postgrestest.NewProxy(t, shared.database)
	shared.database, shared.blobs = m.network.URL, m.countBucket(shared.blobs)
	m.replicas = []*daemontest.Process{shared.start(t, quickStop+config), shared.start(t, quickStop+config)}
	return m
}

// countBucket returns a bucket's URL with a proxy as its endpoint.
func (m *meter) countBucket(bucket string) string {
	parsed, err := url.Parse(bucket)
	expect.NoError(m.t, err)
	query := parsed.Query()
	endpoint, err := url.Parse(query.Get("endpoint"))
	expect.NoError(m.t, err)
	counted := func(body io.ReadCloser) io.ReadCloser {
		return struct {
			io.Reader
			io.Closer
		}{iofunc.Reader(func(data []byte) (int, error) {
			n, err := body.Read(data)
			m.bucketBytes.Add(int64(n))
			return n, err
		}), body}
	}
	proxy := httputil.NewSingleHostReverseProxy(endpoint)
	proxy.ModifyResponse = func(response *http.Response) error {
		response.Body = counted(response.Body)
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.bucketRequests.Add(1)
		r.Body = counted(r.Body)
		proxy.ServeHTTP(w, r)
	}))
	m.t.Cleanup(server.Close)
	query.Set("endpoint", server.URL)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func (m *meter) read() (now costs) {
	var backend int
	// A transaction gets a number only if it writes.
	expect.NoError(m.t, m.database.QueryRow(m.t.Context(), `SELECT (SELECT sum(calls) FROM pg_stat_statements),
		pg_snapshot_xmax(pg_current_snapshot())::text::float8, pg_current_wal_insert_lsn() - '0/0', pg_backend_pid()`).
		Scan(&now[1], &now[2], &now[3], &backend))
	now[0], now[4], now[5] = float64(m.network.Requests()), float64(m.bucketRequests.Load()), float64(m.bucketBytes.Load())
	for _, replica := range m.replicas {
		_, used, _ := processTimes(fmt.Sprintf("/proc/%d/stat", replica.PID()))
		now[6] += used
	}
	server, _, _ := processTimes(fmt.Sprintf("/proc/%d/stat", backend))
	_, own, reaped := processTimes("/proc/" + server + "/stat")
	now[7] = own + reaped
	all, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, stat := range all {
		if parent, used, _ := processTimes(stat); parent == server {
			now[7] += used
		}
	}
	return now
}

// processTimes returns a process's parent, its milliseconds of CPU, and those of its children that have ended.
func processTimes(statFile string) (parent string, own, reaped float64) {
	stat, err := os.ReadFile(statFile)
	if err != nil {
		return "", 0, 0
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	milliseconds := func(i int) float64 {
		ticks, _ := strconv.ParseFloat(fields[i], 64)
		return 10 * ticks
	}
	return fields[1], milliseconds(11) + milliseconds(12), milliseconds(13) + milliseconds(14)
}

// during returns what work costs, beyond what the replicas would have used anyway.
func (m *meter) during(work func()) costs {
	before, began := m.read(), time.Now()
	work()
	return m.read().plus(before, -1).plus(m.resting, -time.Since(began).Seconds())
}

func (m *meter) perSecond() costs {
	const seconds = 10
	time.Sleep(2 * time.Second) // The work before this may still be winding down.
	return costs{}.plus(m.during(func() { time.Sleep(seconds * time.Second) }), 1.0/seconds)
}

// residentBytes is the first replica's.
func (m *meter) residentBytes() float64 {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", m.replicas[0].PID()))
	expect.NoError(m.t, err)
	pages, err := strconv.ParseFloat(strings.Fields(string(statm))[1], 64)
	expect.NoError(m.t, err)
	return pages * float64(os.Getpagesize())
}

func (c costs) plus(other costs, times float64) costs {
	for i := range c {
		c[i] += other[i] * times
	}
	return c
}

func heading(first string, others ...string) {
	fmt.Printf("\n| %s | %s |\n%s|\n", first, strings.Join(others, " | "), strings.Repeat("|---", len(others)+1))
}

func row(name string, total costs, count float64) {
	fmt.Print("| ", name)
	for _, value := range total {
		if each := max(value/count, 0); each < 100 {
			fmt.Printf(" | %.2f", each)
		} else {
			fmt.Printf(" | %.0f", each)
		}
	}
	fmt.Println(" |")
}
