// Package browsertest drives headless Chromium for a test, by the DevTools protocol over a pipe.
// The browser resolves no name but localhost's, so it reaches only loopback.
package browsertest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// Browser is one Chromium. Its pages may be used side by side.
type Browser struct {
	commands *os.File
	// ended is closed once the browser says no more.
	ended chan struct{}

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan message
	// pages is keyed by the protocol's session.
	pages map[string]*Page
}

// message is a command's answer, which has an ID, or else an event.
type message struct {
	ID             int
	SessionID      string
	Method         string
	Params, Result json.RawMessage
	Error          *struct{ Message string }
}

type object = map[string]any

// need is machinetest.Need, with a remedy.
func need(t testing.TB, lacking error, remedy string) {
	t.Helper()
	if lacking != nil {
		machinetest.Need(t, fmt.Errorf("%w: %s", lacking, remedy))
	}
}

// Start returns a browser that ends with the test. The flags come after its own.
func Start(t testing.TB, flags ...string) *Browser {
	t.Helper()
	program, err := exec.LookPath("chromium")
	need(t, err, "install Debian's package chromium")
	profile, err := os.MkdirTemp("", "browser")
	expect.NoError(t, err)
	command := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--disable-dev-shm-usage", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--no-startup-window", "--hide-scrollbars", "--disable-lcd-text",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*, EXCLUDE ::1, EXCLUDE localhost, EXCLUDE *.localhost")
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	command.Args = append(command.Args, flags...)
	itsInput, commands, err := os.Pipe()
	expect.NoError(t, err)
	answers, itsOutput, err := os.Pipe()
	expect.NoError(t, err)
	command.ExtraFiles = []*os.File{itsInput, itsOutput}
	command.Env = append(os.Environ(), "TMPDIR="+profile)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	expect.NoError(t, errors.Join(command.Start(), itsInput.Close(), itsOutput.Close()))

	b := &Browser{
		commands: commands, ended: make(chan struct{}), waiting: map[int]chan message{}, pages: map[string]*Page{},
	}
	go b.read(answers)
	t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		_ = command.Wait() // It was killed.
		commands.Close()
		answers.Close()
		<-b.ended
		os.RemoveAll(profile)
	})
	return b
}

func (b *Browser) read(answers *os.File) {
	defer close(b.ended)
	for reader := bufio.NewReader(answers); ; {
		data, err := reader.ReadBytes(0)
		var m message
		if err != nil || json.Unmarshal(data[:len(data)-1], &m) != nil {
			return
		}
		b.mu.Lock()
		answer, page := b.waiting[m.ID], b.pages[m.SessionID]
		delete(b.waiting, m.ID)
		b.mu.Unlock()
		if answer != nil {
			answer <- m
		} else if page != nil {
			page.note(m)
		}
	}
}

// send returns where the command's answer will come.
func (b *Browser) send(session, method string, params object) (<-chan message, error) {
	b.mu.Lock()
	b.lastID++
	command, answer := object{"id": b.lastID, "method": method}, make(chan message, 1)
	b.waiting[b.lastID] = answer
	b.mu.Unlock()
	if params != nil {
		command["params"] = params
	}
	if session != "" {
		command["sessionId"] = session
	}
	data, err := json.Marshal(command)
	if err == nil {
		_, err = b.commands.Write(append(data, 0))
	}
	return answer, err
}

// call sends a command, and decodes its answer into result unless that is nil.
func (b *Browser) call(session, method string, params object, result any) error {
	answer, err := b.send(session, method, params)
	if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	select {
	case m := <-answer:
		if m.Error != nil {
			return fmt.Errorf("%s: %s", method, m.Error.Message)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(m.Result, result)
	case <-b.ended:
		return fmt.Errorf("%s: the browser ended", method)
	case <-time.After(expect.Timeout):
		return fmt.Errorf("%s: the browser did not answer", method)
	}
}
