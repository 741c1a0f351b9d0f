package public

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

func TestHTTPXUsesACredential(t *testing.T) {
	needRealIndexes(t)
	const rest = " tester\n33554432\ndata: token *************\n"
	signedIn(t, task{skill: "signedin", script: "call.py", prints: "HTTP/1.1" + rest + "HTTP/2" + rest})
}

func TestGhUsesACredential(t *testing.T) {
	needFullImage(t)
	signedIn(t, task{skill: "github", script: "who.sh", prints: "tester\nskilld_placeholder\n"})
}

// signedIn performs a task whose GH_TOKEN is a credential for a stand-in of GitHub's API.
func signedIn(t *testing.T, task task) {
	const token = "ghp_realvalue"
	site := sourcetest.NewServer(t)
	site.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		switch given := r.Header.Get("Authorization"); {
		case given != "token "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/size":
			size, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, size)
		case r.URL.Path == "/events":
			fmt.Fprintln(w, "data:", given)
			if err := http.NewResponseController(w).Flush(); err != nil {
				t.Error(err)
			}
			<-r.Context().Done()
		default:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"login": "tester"}`)
		}
		return true
	})
	ca := filepath.Join(t.TempDir(), "ca.pem")
	expect.NoError(t, os.WriteFile(ca, site.CAPEM, 0o600))
	folder, err := filepath.Abs("testdata/" + task.skill)
	expect.NoError(t, err)
	d := daemontest.StartProcess(t, daemontest.Options{SkillsDirs: []string{folder}, Config: fmt.Sprintf(`
network: {ca_file: %q}
hosts: {api.github.com: %q}
tenants:
  default:
    grants:
      - source: %q
        network: ["api.github.com:443"]
        credentials: [{secret: GH_TOKEN, hosts: ["api.github.com:443"]}]
`, ca, site.Hosts()[sourcetest.GitHub], folder)})
	_, err = d.Client.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "GH_TOKEN", Value: []byte(token)})
	expect.NoError(t, err)
	if stdout, stderr := d.Skillctl(t, 0, "run", "--dir", t.TempDir(), task.skill, task.script); stdout != task.prints {
		t.Errorf("printed %q, want %q\n%s", stdout, task.prints, stderr)
	}
}
