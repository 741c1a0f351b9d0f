package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

const boundToken = `network: ["skills.example:443", "other.example:443"], credentials: [` +
	`{secret: TOKEN, hosts: "skills.example:443"}, {secret: TOKEN, hosts: "skills.example:443", header: x-api-key}]`

// privateSite serves only those who have secretValue. It returns the configuration that reaches it.
func privateSite(t *testing.T) (site *sourcetest.Server, config string) {
	site = sourcetest.NewServer(t)
	site.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		switch secretValue {
		case password, r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "):
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="site"`)
		http.Error(w, "who?", http.StatusUnauthorized)
		return true
	})
	site.File("/me", []byte("welcome\n"))
	site.File("/echo", []byte(secretValue+"\n"))
	site.Handle("/sum", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		_, _ = io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%x  -\n", sum.Sum(nil))
	}))
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(ca, site.CAPEM, 0o600))
	return site, fmt.Sprintf("network: {ca_file: %q}\nhosts: {skills.example: %q, other.example: %[2]q}\n",
		ca, site.Hosts()[sourcetest.Host])
}

const askWhoIAm = `curl -sS -H "Authorization: Bearer $TOKEN" https://skills.example/me`

func TestClientsUseACredentialThatTheyNeverHold(t *testing.T) {
	site, config := privateSite(t)
	repository := site.Repo("acme/notes", sourcetest.Files{"note": "cloned\n"})
	repository.Git("config", "http.receivepack", "true")
	files := map[string]string{"scripts/eval.sh": `eval "$1"`, "ca.pem": string(site.CAPEM)}
	d := startGranted(t, files, config, boundToken+", env: [CURL_CA_BUNDLE]")

	ran := prints(t, d.Client, eval(`set -e; cd /tmp; site=https://skills.example
		`+askWhoIAm+` -w '%{http_version}\n'
		curl -sS --http1.1 -u "me:$TOKEN" $site/me
		curl -sS -H "X-Api-Key: $TOKEN" $site/me $site/echo
		python -c 'import os, requests; print(requests.get("'$site'/me", auth=("me", os.environ["TOKEN"])).text, end="")'
		python -c 'import os, urllib.request as u
print(u.urlopen(u.Request("'$site'/me", headers={"X-Api-Key": os.environ["TOKEN"]})).read().decode(), end="")'
		node -e 'fetch("'$site'/me", {headers: {authorization: "Bearer " + process.env.TOKEN}})
			.then(r => r.text()).then(t => process.stdout.write(t))'
		git clone -q "https://me:$TOKEN@`+strings.TrimPrefix(repository.URL, "https://")+`" a; cat a/note
		git -C a -c user.name=Test -c user.email=test@skills.example commit -q --allow-empty -m pushed
		git -C a push -q
		head -c 64M /dev/urandom > large
		for version in 1.1 2; do curl -sS --http$version -u "me:$TOKEN" -T large $site/sum | cmp - <(sha256sum < large); done`,
		in("shared")),
		"welcome\n2\nwelcome\nwelcome\n"+strings.Repeat("*", len(secretValue))+"\nwelcome\nwelcome\nwelcome\ncloned\n")
	if len(ran.RefusedHosts) > 0 || len(ran.ReachedHosts) != 1 {
		t.Errorf("reached %v, refused %v", ran.ReachedHosts, ran.RefusedHosts)
	}
	expect.Contains(t, repository.Git("log", "-1", "--format=%s", "main"), "pushed")
	uses, _ := d.Skillctl(t, 0, "runs", "--kind", "credential")
	expect.Contains(t, uses, "TOKEN in run "+ran.RunId, "GET /me", "GET /echo", "PUT /sum", "skills.example:443")
	if all := fmt.Sprint(records(t, d.Client, &v1.ListRecordsRequest{}), d.Logs.All()); strings.Contains(all, secretValue) {
		t.Errorf("the value is in %s", all)
	}

	// The output is in hex, so that no mask could hide the value.
	inside := string(run(t, d.Client, eval(
		`{ env; cat /proc/[0-9]*/environ; find /skilld/environments /tmp -type f -exec tail -n 20 {} +; } 2>&1 |
		od -An -v -tx1 | tr -d ' \n'`)).Stdout)
	has := func(text string) bool { return strings.Contains(inside, fmt.Sprintf("%x", text)) }
	if has(secretValue) || has("PRIVATE KEY") || !has("TOKEN=skilld_placeholder_") || !has("END CERTIFICATE") {
		t.Errorf("the container holds too much or too little: %.200s", inside)
	}

	// The usual roots stay, and so do those that the run was told to trust.
	prints(t, d.Client, eval(`cmp -n "$(stat -Lc %s /etc/ssl/certs/ca-certificates.crt)" /etc/ssl/certs/ca-certificates.crt $SSL_CERT_FILE
		`+askWhoIAm+`; curl -sS -H "Authorization: Bearer $TOKEN" https://other.example/me`,
		func(r *v1.RunScriptRequest) { r.Env = map[string]string{"CURL_CA_BUNDLE": "/skills/tool/ca.pem"} }), "welcome\nwho?\n")

	earlier := strings.TrimSpace(string(run(t, d.Client, eval("echo $TOKEN")).Stdout))
	prints(t, d.Client, eval("TOKEN="+earlier+"; "+askWhoIAm), "who?\n")
	prints(t, d.Client, command("", `echo "[$TOKEN]"; curl -s https://skills.example || echo $?`,
		func(r *v1.RunScriptRequest) { r.Skill = "tool" }), "[]\n6\n")
	runFails(t, d.Client, eval("true", func(r *v1.RunScriptRequest) { r.Env = map[string]string{"TOKEN": "mine"} }),
		fault.PolicyDenied)

	_, err := d.Client.Admin.RemoveSecret(t.Context(), &v1.RemoveSecretRequest{Name: "TOKEN"})
	check(t, err)
	runFails(t, d.Client, eval("true"), fault.SecretMissing)
}

func TestOpenGrantServesASessionUntilItIsWithdrawn(t *testing.T) {
	_, config := privateSite(t)
	grant := boundToken + ", open: true"
	d := startGranted(t, evalScript, config, grant+", secrets: [KEY]")
	setSecret := func(name, value string) {
		_, err := d.Client.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: name, Value: []byte(value)})
		check(t, err)
	}
	setSecret("KEY", "a-signing-key")
	prints(t, d.Client, command("", askWhoIAm+`; echo "[$KEY]"`, func(r *v1.RunScriptRequest) { r.Skill = "tool" }),
		"welcome\n[]\n")
	prints(t, d.Client, command("", askWhoIAm+` 2>/dev/null || echo "[$TOKEN]"`,
		func(r *v1.RunScriptRequest) { r.NoNetwork = true }), "[]\n")

	// The process answers each line on a pipe, over a connection that it keeps and over a new one.
	d.Reconfigure(config + "tenants: {default: {grants: [{" + grant + "}]}}")
	prints(t, d.Client, command("s", `echo $TOKEN > ~/token; mkfifo /tmp/ask /tmp/answer; cat > /tmp/ask.py <<-'END'
		import os, requests
		kept = requests.Session()
		def ask(client):
		    try:
		        return str(client.get("https://skills.example/me", auth=("me", os.environ["TOKEN"])).status_code)
		    except requests.ConnectionError:
		        return "refused"
		ask(kept)
		while True:
		    open("/tmp/ask").read()
		    with open("/tmp/answer", "w") as answer:
		        print(ask(kept), ask(requests), file=answer)
		END
		python /tmp/ask.py > /dev/null 2>&1 &
		echo > /tmp/ask; cat /tmp/answer`), "200 200\n")
	const askTheProcess = "echo > /tmp/ask; cat /tmp/answer"
	ran := prints(t, d.Client, during("s", eval(askTheProcess+"; TOKEN=$(cat ~/token); "+askWhoIAm)), "200 200\nwelcome\n")
	if ran.Session == nil {
		t.Error("a script with an open grant left its session")
	}
	saved := strings.TrimSpace(string(run(t, d.Client, command("s", "cat ~/token")).Stdout))
	prints(t, d.Client, command("another", "TOKEN="+saved+"; "+askWhoIAm), "who?\n")

	setSecret("TOKEN", "a-replaced-value")
	prints(t, d.Client, command("s", askTheProcess), "401 401\n")
	setSecret("TOKEN", secretValue)
	prints(t, d.Client, command("s", askTheProcess), "200 200\n")
	d.Reconfigure(config + `tenants: {default: {grants: [{open: true, network: ["other.example:443"]}]}}`)
	prints(t, d.Client, command("s", askTheProcess), "refused refused\n")
}

func TestPolicyAndDoctorShowCredentials(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	digest := daemontest.Upload(t, d.Client, "tool", map[string]string{"scripts/list.sh": `
		curl -H "Authorization: Bearer $TRACKER_TOKEN" https://api.tracker.io/issues
		curl https://static.pictures.io/logo.png; echo "$DB_PASSWORD"`}).Digest
	advice, _ := d.Skillctl(t, 0, "doctor", "tool")
	expect.Contains(t, strings.Join(strings.Fields(advice), " "),
		"credentials: - secret: TRACKER_TOKEN hosts: ['api.tracker.io:443'] secrets: [DB_PASSWORD]")

	d.Reconfigure(fmt.Sprintf(`tenants: {default: {grants: [{digest: %q, open: true, network: ["api.tracker.io:443"], `+
		`credentials: {secret: TRACKER_TOKEN, hosts: "api.tracker.io:443", methods: [get], paths: [/issues]}}]}}`, digest))
	shown, _ := d.Skillctl(t, 0, "policy", "explain", "tool")
	expect.Contains(t, shown, "TRACKER_TOKEN for api.tracker.io:443 (GET; /issues)", "allowed, with api.tracker.io:443")
	advice, _ = d.Skillctl(t, 0, "doctor", "tool")
	if expect.Contains(t, advice, "secret set TRACKER_TOKEN"); strings.Contains(advice, "credentials:") {
		t.Errorf("a granted credential is advised again:\n%s", advice)
	}
	ran := prints(t, d.Client, command("", `echo "[$TRACKER_TOKEN]"`), "[]\n")
	expect.Contains(t, fmt.Sprint(ran.Notices), "$TRACKER_TOKEN", "not set")
}
