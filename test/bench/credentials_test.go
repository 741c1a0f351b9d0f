package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

// timeRequests alternates between two kept connections, and prints each pair's nanoseconds.
const timeRequests = `
import http.client, os, ssl, sys, time
import requests

context = ssl.create_default_context()
context.load_verify_locations(os.environ["SKILL_DIR"] + "/ca.pem")
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}

def bare(host):
    connection = http.client.HTTPSConnection(host, context=context)
    return lambda: (connection.request("GET", "/data", headers=headers), connection.getresponse().read())[1]

def usual(host):
    session = requests.Session()
    verify = os.environ["SKILL_DIR"] + "/ca.pem" if host == "other.example" else True
    return lambda: session.get(f"https://{host}/data", headers=headers, verify=verify).content

def timed(get):
    began = time.perf_counter_ns()
    assert len(get()) == 1024
    return time.perf_counter_ns() - began

clients = [{"http.client": bare, "requests": usual}[sys.argv[1]](host) for host in ("other.example", "skills.example")]
times = [[timed(get) for get in clients] for _ in range(1 + int(sys.argv[2]))]
for pair in times[1:]:
    print(*pair)
`

// timeNodeRequests does the same from Node.
const timeNodeRequests = `
import assert from "node:assert";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import { buffer } from "node:stream/consumers";
import tls from "node:tls";

tls.setDefaultCACertificates([...tls.getCACertificates(), readFileSync(process.env.SKILL_DIR + "/ca.pem", "utf8")]);
const headers = { authorization: "Bearer " + process.env.TOKEN };
const connect = {
  fetch: (origin) => async () => (await fetch(origin + "/data", { headers })).bytes(),
  http2: (origin) => {
    const session = http2.connect(origin);
    return () => buffer(session.request({ ":path": "/data", ...headers }));
  },
}[process.argv[2]];

const clients = ["https://other.example", "https://skills.example"].map(connect);
const times = [];
for (let round = 0; round <= Number(process.argv[3]); round++) {
  for (const get of clients) {
    const began = process.hrtime.bigint();
    assert.equal((await get()).length, 1024);
    times.push(process.hrtime.bigint() - began);
  }
}
console.log(times.slice(2).join(" "));
process.exit();
`

// BenchmarkCredentials asks one server on loopback for 1 KiB under two names, of which one has a credential.
func BenchmarkCredentials(b *testing.B) {
	site := sourcetest.NewServer(b, "h2", "http/1.1")
	site.File("/data", []byte(strings.Repeat("1234567 ", 128)))
	ca := filepath.Join(b.TempDir(), "ca.pem")
	must(b, os.WriteFile(ca, site.CAPEM, 0o600))
	d := startDaemon(b, "docker", "")
	files := map[string]string{"time.py": timeRequests, "time.mjs": timeNodeRequests, "ca.pem": string(site.CAPEM)}
	digest := daemontest.Upload(b, d.Client, "api", files).Digest
	d.Config = fmt.Sprintf(`
network: {ca_file: %q}
hosts: {skills.example: %q, other.example: %[2]q}
tenants: {default: {grants: [{digest: %q, network: ["skills.example:443", "other.example:443"],
  credentials: [{secret: TOKEN, hosts: ["skills.example:443"]}]}]}}`, ca, site.Hosts()[sourcetest.Host], digest)
	d.restart()
	_, err := d.Process.Client.Admin.SetSecret(b.Context(),
		&v1.SetSecretRequest{Name: "TOKEN", Value: []byte("a-token-0123456789")})
	must(b, err)

	table := results.table("A relayed HTTPS request on a kept connection (ms, p50 / p99)",
		"Client", "End to end", "With a credential")
	for _, client := range [][2]string{
		{"time.py", "requests"}, {"time.py", "http.client"}, {"time.mjs", "fetch"}, {"time.mjs", "http2"},
	} {
		script, library := client[0], client[1]
		d.settle()
		ran, err := runScript(b.Context(), d.Client, daemontest.Script("api", script, library, sized("2000", "3")))
		must(b, err)
		var times [2]samples
		for i, field := range strings.Fields(string(ran.GetStdout())) {
			nanoseconds, err := strconv.Atoi(field)
			must(b, err)
			times[i%2] = append(times[i%2], time.Duration(nanoseconds))
		}
		table.add(library, times[0].spread(), times[1].spread())
		results.atMost("A request with a credential, to one without, from "+library, 1.25,
			ratio(times[1].median(), times[0].median()), "×")
	}
}
