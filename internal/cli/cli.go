// Package cli owns skillctl: its commands, flags, output and exit codes. It
// reaches the daemon only through the public client.
//
// cli.go builds the tree of commands, and turns errors into exit codes. Most other
// files hold one command or one group. output.go prints, and text.go makes a
// skill's untrusted text safe for a terminal first.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/describe"
	"github.com/skilld/skilld/internal/plumbing/version"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// The codes of `run` stand apart from those that scripts commonly use.
	exitWithheld   = 123
	exitRunFailure = 125
	exitSignalBase = 128
)

// exitCode is the error of a command that has already printed what went wrong.
type exitCode int

func (c exitCode) Error() string { return "exit code " + strconv.Itoa(int(c)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app is what all commands share during one invocation.
type app struct {
	stdin          io.Reader
	stdout, stderr *stream
	options        client.Options
	json           bool
	// daemon is set while a command made with call runs.
	daemon *client.Client
	// started is set once the command line is accepted, so an error before that is a usage error.
	started bool
}

// Main runs skillctl and returns its exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: newStream(stdout), stderr: newStream(stderr)}
	ctx, stop := signalContext()
	defer stop()
	root := a.rootCommand()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		err = a.stdout.err
	}
	if code, ok := errors.AsType[exitCode](context.Cause(ctx)); ok && err != nil {
		a.noticef("interrupted")
		return int(code)
	}
	return a.reportError(command, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "skillctl",
		Short: "Install agent skills, and run their scripts in throwaway containers",
		Long: `skillctl installs agent skills, and runs their scripts in throwaway containers.
It talks to a skilld daemon, and with no flags finds the one on this host.`,
		Example: `  skillctl search "extract text from a pdf"
  skillctl install anthropics/skills --skill pdf
  skillctl load pdf
  skillctl run Pytest_Skill run_pytest.sh --dir ./myproject -- -x`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.options.Address, "addr", "", "the daemon's `ADDR`, unix:///PATH or HOST:PORT (also SKILLD_ADDR)")
	flags.StringVar(&a.options.Token, "token", "", "a bearer `TOKEN` (also SKILLD_TOKEN, which other users cannot see)")
	flags.StringVar(&a.options.Tenant, "tenant", "", "as the operator, act for the tenant `NAME`")
	flags.Var(flagOf(&a.options.User, parseUser), "user",
		"keep to the sessions, workspaces and records of the user `NAME`")
	flags.StringVar(&a.options.CAFile, "tls-ca", "", "trust the PEM certificates in `FILE`, not the system's")
	flags.StringVar(&a.options.CertFile, "tls-cert", "", "present the client certificate in `FILE`")
	flags.StringVar(&a.options.KeyFile, "tls-key", "", "read that certificate's key from `FILE`")
	flags.BoolVar(&a.options.Plaintext, "plaintext", false, "use TCP without TLS, sending the token in the clear")
	flags.BoolVar(&a.json, "json", false, "print the response as JSON")

	addGroup(root, "Using skills:",
		a.searchCommand(), a.installCommand(), a.listCommand(), a.loadCommand(), a.readCommand(),
		a.catalogCommand(), a.runCommand(), a.sessionCommand(), a.workspaceCommand(), a.mcpCommand())
	addGroup(root, "Keeping skills:",
		a.updateCommand(), a.historyCommand(), a.rollbackCommand(), a.removeCommand(),
		a.lockCommand(), a.syncCommand(), a.exportCommand(), a.prepareCommand())
	addGroup(root, "Checking skills:",
		a.validateCommand(), a.inspectCommand(), a.doctorCommand(), a.policyCommand(), a.reviewCommand())
	addGroup(root, "Operating the daemon:",
		a.statusCommand(), a.consoleCommand(), a.runsCommand(), a.needsCommand(), a.usageCommand(), a.activityCommand(),
		a.tenantCommand(), a.grantCommand(), a.tokenCommand(), a.secretCommand(), a.adminCommand())
	return root
}

// parseUser refuses an empty name, as from an unset variable, which would otherwise mean no confinement.
func parseUser(name string) (string, error) {
	if name == "" {
		return "", errors.New("write a user's name, or leave the flag out")
	}
	return name, nil
}

// userField adds a --user that fills a request's field, in place of the one that confines the caller.
func userField(command *cobra.Command, field **string, usage string) {
	command.Flags().Var(flagOf(field, func(name string) (*string, error) {
		name, err := parseUser(name)
		return &name, err
	}), "user", usage)
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// parent returns a command that only holds others.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		// Without this, cobra would answer a misspelled child with help and exit 0.
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(children...)
	return command
}

// takes checks the number of arguments; most is -1 for no bound.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing: %s", command.UseLine())
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%q is one argument too many: %s", args[most], command.UseLine())
		}
		return nil
	}
}

// action is the body of a command.
type action func(ctx context.Context, args []string) error

// local makes a command's RunE from an action that needs no daemon.
func (a *app) local(do action) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		a.started = true
		return do(command.Context(), args)
	}
}

// call makes a command's RunE from an action that uses a.daemon.
func (a *app) call(do action) func(*cobra.Command, []string) error {
	return a.local(func(ctx context.Context, args []string) (err error) {
		if a.daemon, err = client.Dial(a.options); err != nil {
			return err
		}
		defer a.daemon.Close()
		return do(ctx, args)
	})
}

// reportError prints a command's error, and returns the exit code.
func (a *app) reportError(command *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	code := exitFailure
	_, isUsage := errors.AsType[usageError](err)
	rejectedByCobra := !a.started && a.stdout.err == nil
	if isUsage || rejectedByCobra {
		a.noticef("%v\nsee `%s --help`", err, command.CommandPath())
		code = exitUsage
	} else {
		a.noticef("%s", withReason(err))
	}
	if command.Name() == "run" {
		return exitRunFailure
	}
	return code
}

// withReason returns an error's message with its reason, which is stable, so that scripts can match it.
func withReason(err error) string {
	known, ok := errors.AsType[*fault.Error](err)
	switch {
	case !ok:
		return err.Error()
	case known.RetryAfter > 0:
		return fmt.Sprintf("%v [%s, retry in %s]", err, known.Reason, describe.Duration(known.RetryAfter))
	default:
		return fmt.Sprintf("%v [%s]", err, known.Reason)
	}
}

// signalContext is cancelled by the first signal, with the exit code as its cause,
// so that the command can clean up. A second interrupt or SIGTERM ends the program
// at once. A second SIGHUP does not, since a terminal that closes may send two.
func signalContext() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	interrupts, hangUps := make(chan os.Signal, 1), make(chan os.Signal, 1)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
		defer signal.Stop(interrupts)
		if !signal.Ignored(syscall.SIGHUP) { // It is ignored under nohup.
			signal.Notify(hangUps, syscall.SIGHUP)
		}
		var received os.Signal
		select {
		case received = <-interrupts:
		case received = <-hangUps:
		case <-ctx.Done():
			return
		}
		cancel(exitCode(exitSignalBase + received.(syscall.Signal)))
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
		signal.Stop(hangUps)
	}
}
