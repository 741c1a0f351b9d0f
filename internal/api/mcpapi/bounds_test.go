package mcpapi_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/mcpapi"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// stall posts the start of a body, and sends no more until the test ends.
func stall(t *testing.T, url, token, id string, start []byte) (status <-chan int) {
	rest, sender := io.Pipe()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, io.MultiReader(bytes.NewReader(start), rest))
	check(t, err)
	request.Header.Set(session, id)
	answered := make(chan int, 1)
	var posting sync.WaitGroup
	posting.Go(func() {
		if response, err := bearer(token).RoundTrip(request); err == nil {
			answered <- response.StatusCode
			response.Body.Close()
		}
	})
	t.Cleanup(func() {
		sender.CloseWithError(io.ErrUnexpectedEOF)
		posting.Wait()
	})
	return answered
}

func statusOf(t *testing.T, url, token, id, body string) int {
	status, _ := answerTo(t, url, token, id, body)
	return status
}

func answerTo(t *testing.T, url, token, id, body string) (status int, text string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	check(t, err)
	request.Header = http.Header{session: {id}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response, err := bearer(token).RoundTrip(request)
	check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(answer)
}

func TestCancelAndDeletePassInAFullSession(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	url, token := endpoint(d), d.Token("default")
	id := send(t, http.StatusOK, http.MethodPost, url, initialize, "Authorization", "Bearer "+token).Get(session)
	for range 40 {
		stall(t, url, token, id, []byte("{"))
	}
	expect.Eventually(t, "the session is full", func() bool {
		// An earlier ping may have held the place that the last of them needed.
		refused := statusOf(t, url, token, id, ping) == http.StatusTooManyRequests
		if !refused {
			stall(t, url, token, id, []byte("{"))
		}
		return refused
	})

	const cancel = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}`
	send(t, http.StatusAccepted, http.MethodPost, url, cancel, session, id, "Authorization", "Bearer "+token)
	send(t, http.StatusNoContent, http.MethodDelete, url, "", session, id, "Authorization", "Bearer "+token)
}

func TestBodiesCountAgainstTheirTenantsBudget(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP + "tenants: {quiet: {}}"})
	url, token, quiet := endpoint(d), d.Token("default"), d.Token("quiet")
	open := func(token string) string {
		return send(t, http.StatusOK, http.MethodPost, url, initialize, "Authorization", "Bearer "+token).Get(session)
	}
	id, start := open(token), make([]byte, 9<<20)
	for range 12 {
		stall(t, url, token, id, start)
	}
	long := ping + strings.Repeat(" ", 200<<10)
	expect.Eventually(t, "the budget is spent", func() bool {
		// A body that was refused gives its bytes back, so more must follow.
		refused := statusOf(t, url, token, id, long) == http.StatusTooManyRequests
		if !refused {
			stall(t, url, token, open(token), start)
		}
		return refused
	})
	if short, other := statusOf(t, url, token, id, ping), statusOf(t, url, quiet, open(quiet), long); short != http.StatusOK || other != http.StatusOK {
		t.Errorf("a short request got %d, and another tenant's %d", short, other)
	}
}

func TestUnreadAnswersCountAgainstTheirTenantsBudget(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	url, token := endpoint(d), d.Token("default")
	id := overNetwork(t, url, token, olderProtocol).ID()
	const size, reads = 10 << 20, 15
	link := url + "/files/" + id + "/large"
	transfer(t, bearer(token), http.StatusCreated, http.MethodPut, link, bytes.NewReader(make([]byte, size)))
	read := func(number int) io.Reader {
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":"r%d","method":"resources/read","params":{"uri":%q}}`, number, link)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
		check(t, err)
		request.Header.Set(session, id)
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Accept", "application/json, text/event-stream")
		response, err := bearer(token).RoundTrip(request)
		check(t, err)
		t.Cleanup(func() { response.Body.Close() })
		answer := bufio.NewReader(response.Body)
		_, _ = answer.Peek(1 << 10) // It waits until the answer has begun, or was dropped.
		return answer
	}
	arrives := func(answer io.Reader) bool {
		n, _ := io.Copy(io.Discard, answer)
		return n > size
	}
	var unread []io.Reader
	for i := range reads {
		unread = append(unread, read(i))
	}
	kept := len(slices.DeleteFunc(unread, func(answer io.Reader) bool { return !arrives(answer) }))
	if kept == 0 || kept == reads {
		t.Errorf("%d of %d unread answers were kept", kept, reads)
	}
	if !arrives(read(reads)) {
		t.Error("the budget was not given back")
	}
}

func TestChangesMergeAndARevokedSessionEnds(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	created, err := d.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	check(t, err)
	const sessions, installs = 4, 100
	var last *host
	for i := range sessions {
		last = overNetwork(t, endpoint(d), created.GetToken(), []string{"", olderProtocol}[i%2])
		last.call("write_workspace_file", object{"path": "a", "content": "x"})
	}
	input, keepOpen := io.Pipe()
	defer keepOpen.Close()
	served := make(chan error, 1)
	go func() {
		served <- mcpapi.Serve(t.Context(), d.Dial(client.Options{Token: created.GetToken()}), mcpapi.Options{}, input, io.Discard)
	}()
	_, err = fmt.Fprintln(keepOpen, initialize)
	check(t, err)

	catalogs := func() int { return d.Logs.FilterField(zap.String("method", "GetCatalog")).Len() }
	before, began := catalogs(), time.Now()
	for i := range installs {
		daemontest.Upload(t, d.Client, fmt.Sprint("skill-", i), nil)
	}
	last.await("the tools", last.toolsChanged)
	// A watcher is told at most four times a second.
	if rebuilt, most := catalogs()-before, (sessions+1)*int(2+4*time.Since(began).Seconds()); rebuilt > most {
		t.Errorf("%d installs caused %d rebuilds, want at most %d", installs, rebuilt, most)
	}

	_, err = d.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.GetInfo().GetId()})
	check(t, err)
	if err := <-served; fault.ReasonOf(err) != fault.Unauthenticated {
		t.Errorf("the server on stdio ended with %v", err)
	}
	expect.Eventually(t, "the workspaces are removed", func() bool { return workspaces(t, d) == 0 })
	if refused := d.Logs.FilterField(zap.String("reason", string(fault.Unauthenticated))).Len(); refused > 4*(sessions+1) {
		t.Errorf("%d calls were refused after the revocation", refused)
	}
}

func TestACallInProgressIsToldThatItsTokenIsRevoked(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: overHTTP + "defaults: {timeout: 5m}"})
	daemontest.Upload(t, d.Client, "tool", evalSkill())
	created, err := d.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	check(t, err)
	url, token := endpoint(d), created.GetToken()
	id := send(t, http.StatusOK, http.MethodPost, url, initialize, "Authorization", "Bearer "+token).Get(session)

	const sleep = `{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"run_skill_script",` +
		`"arguments":{"skill_id":"tool","script":"eval.sh","args":["sleep 600"]}}}`
	var answer string
	var calling sync.WaitGroup
	calling.Go(func() { _, answer = answerTo(t, url, token, id, sleep) })
	expect.Eventually(t, "the script runs", func() bool { return len(runs(t, d, "running")) == 1 })

	_, err = d.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.GetInfo().GetId()})
	check(t, err)
	calling.Wait()
	contains(t, answer, `"id":3`, "revoked")
}
