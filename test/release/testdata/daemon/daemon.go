// Package daemon takes the place of the release's package of that name, and is
// compiled in the release's tree. It runs today's skilld as a process.
package daemon

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"github.com/skilld/skilld/internal/config"
)

// Options are what the release's tests pass. A process has no use for them.
type Options struct {
	InitPath              string
	Log, Resolver, Dialer any
}

// Daemon is today's skilld.
type Daemon struct {
	process *os.Process
	exited  chan struct{}
	logFile string
	mcp     config.Address
}

// Start returns a daemon that is taking calls.
func Start(ctx context.Context, settings *config.Config, _ Options) (*Daemon, error) {
	if err := complete(settings); err != nil {
		return nil, err
	}
	command := exec.Command(os.Getenv("TODAYS_SKILLD"), "--config", settings.File, "--data-dir", settings.DataDir)
	for _, address := range settings.Listen {
		command.Args = append(command.Args, "--listen", address.String())
	}
	log, err := os.Create(settings.File + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command.Stderr, command.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := command.Start(); err != nil {
		return nil, err
	}
	d := &Daemon{process: command.Process, exited: make(chan struct{}), logFile: log.Name()}
	go func() {
		_ = command.Wait() // The log says why it ended.
		close(d.exited)
	}()

	if _, err := d.awaitLog(ctx, `"runs (can|cannot) be served"`); err != nil {
		return nil, err
	}
	if settings.MCP.Listen != (config.Address{}) {
		d.mcp.Address, err = d.awaitLog(ctx, `"listening for MCP".*"address":"(.*?)"`)
	}
	return d, err
}

// complete adds to the file what the release's tests set after they have read it.
func complete(settings *config.Config) error {
	text, err := os.ReadFile(settings.File)
	if err != nil {
		return err
	}
	text = fmt.Appendf(text, "\npool: {min: %d}\nshutdown_grace: 1s\n", settings.Pool.Min)
	if !bytes.Contains(text, []byte("skills_sh:")) {
		text = append(text, "skills_sh: {enabled: false}\n"...)
	}
	if host := settings.Engine.DockerHost; host != "" {
		text = fmt.Appendf(text, "engine: {docker_host: %q}\n", host)
	}
	return os.WriteFile(settings.File, text, 0o600)
}

// awaitLog returns the first group of a pattern, once the log has it.
func (d *Daemon) awaitLog(ctx context.Context, pattern string) (string, error) {
	wanted := regexp.MustCompile(pattern)
	for {
		log, err := os.ReadFile(d.logFile)
		if err != nil {
			return "", err
		}
		if match := wanted.FindSubmatch(log); match != nil {
			return string(match[1]), nil
		}
		select {
		case <-d.exited:
			return "", fmt.Errorf("the daemon ended: %s", log)
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// MCPAddress returns where it serves MCP over HTTP.
func (d *Daemon) MCPAddress() config.Address { return d.mcp }

// Reload works once for each daemon, which is all that the tests ask.
func (d *Daemon) Reload(ctx context.Context, settings *config.Config) error {
	if err := complete(settings); err != nil {
		return err
	}
	if err := d.process.Signal(syscall.SIGHUP); err != nil {
		return err
	}
	_, err := d.awaitLog(ctx, `(the configuration was reloaded)`)
	return err
}

// Stop returns once the process has ended. It may be called more than once.
func (d *Daemon) Stop(context.Context) error {
	_ = d.process.Signal(syscall.SIGTERM) // It may have ended already.
	<-d.exited
	return nil
}
