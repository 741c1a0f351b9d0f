package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/skilld/skilld/client"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir"
)

// runOptions holds the flags of `run`; most go straight into the request.
type runOptions struct {
	request *skilldv1.RunScriptRequest

	// At most one of these is set, in place of SCRIPT.
	module, workspaceFile, command string

	env            []string
	inSkillFolder  bool
	stdin, noStdin bool

	// These concern a local folder.
	dir            string
	protection     func() localdir.Protection
	withGit        bool
	failOnWithheld bool
}

var errGitNeedsDir = errors.New("--with-git sends a folder's history, so it needs --dir")

func (a *app) runCommand() *cobra.Command {
	options := &runOptions{request: &skilldv1.RunScriptRequest{Limits: &skilldv1.Limits{}}}
	command := &cobra.Command{
		Use:   "run SKILL SCRIPT [flags] [-- ARG...]",
		Short: "Run a skill's script in a throwaway container",
		Long: `Run a skill's script in a container that is used once. Standard input, output
and error pass through unchanged, and skillctl's own notices begin "skillctl:".
A terminal is passed as input only with --stdin.

The working folder is empty and thrown away, unless it is:
  --workspace NAME  kept by the daemon between runs, or
  --dir DIR         a copy of DIR, without .git and what .gitignore names. The
                    script's changes are written back. Withheld, listed and saved
                    aside are those to files that were not sent, that you changed
                    meanwhile, or that tools on this host run or obey (.git,
                    .envrc, .mcp.json, agents' and editors' folders). A file whose
                    content may have gone to a withheld one stays as it is.

With --session NAME, runs share one container. Its /tmp, home folder and background
processes last, and its working folder is the workspace NAME, or follows DIR.

The exit code is the script's; or 124 after a time-out, 137 when out of memory,
130 after Ctrl-C, and 125 when skilld or skillctl refused or failed. With
--fail-on-withheld it is 123 if any change was not written back.`,
		Example: `  skillctl run Pytest_Skill run_pytest.sh --dir ./myproject -- -x -k parser
  skillctl run csv-tools summarize.py --timeout 5m --memory 2GiB < big.csv
  skillctl run skill-creator --module scripts.package_skill --workspace draft
  skillctl run pdf --command python3 -- -c 'import lxml; print(lxml.__file__)'
  skillctl run --session dev --dir . --command bash -- -c 'python3 -m http.server &'`,
		ValidArgsFunction: a.complete(a.skillNames, a.scriptNames),
		Args:              options.readArguments,
		RunE:              a.call(func(ctx context.Context, _ []string) error { return a.run(ctx, options) }),
	}
	options.addFlags(command)
	_ = command.RegisterFlagCompletionFunc("workspace", a.completeFrom(a.workspaceNames))
	_ = command.RegisterFlagCompletionFunc("session", a.completeFrom(a.sessionNames))
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown {
			return fmt.Errorf("%w: put the script's own arguments after --", err)
		}
		return err
	})
	return command
}

func (o *runOptions) addFlags(command *cobra.Command) {
	flags, request, limits := command.Flags(), o.request, o.request.GetLimits()
	flags.SortFlags = false
	flags.Var(flagOf(&o.dir, parsePath), "dir", "send `DIR` as the working folder, and write the changes back")
	flags.StringVar(&request.Workspace, "workspace", "", "use the workspace `NAME` as the working folder")
	flags.StringVar(&request.Session, "session", "", "run in the session `NAME`, which its first run starts")
	flags.BoolVar(&request.DiscardChanges, "discard-changes", false, "leave the folder or workspace as it was")
	flags.BoolVar(&o.withGit, "with-git", false,
		"with --dir, also send the git repository, so that the script can read the history and the remotes' URLs")
	flags.BoolVar(&o.failOnWithheld, "fail-on-withheld", false,
		"with --dir, exit with 123 if any change was not written back")
	o.protection = addProtectionFlag(command)
	flags.StringArrayVarP(&o.env, "env", "e", nil,
		"set the variable `K=V`, or with K alone pass on its value; may be repeated")
	flags.BoolVarP(&o.stdin, "stdin", "i", false, "pass standard input even if it is a terminal")
	flags.BoolVarP(&o.noStdin, "no-stdin", "n", false, "leave standard input unread, as in a shell's read loop")
	flags.StringVar(&o.module, "module", "", "in place of SCRIPT, run the skill's Python `MODULE`")
	flags.StringVar(&o.workspaceFile, "workspace-file", "",
		"in place of SCRIPT, run a `FILE` of the working folder, without grants; SKILL is optional")
	flags.StringVar(&o.command, "command", "",
		"in place of SCRIPT, run a `PROGRAM` of the image, without grants; SKILL is optional")
	flags.BoolVar(&o.inSkillFolder, "in-skill-folder", false, "start in the skill's folder, not the working folder")
	flags.StringVar(&request.Digest, "digest", "", digestUsage)
	flags.Var(flagOf(&limits.Timeout, parseDuration), "timeout", "end the script after this `TIME`, such as 30s")
	flags.Var(flagOf(&limits.MemoryBytes, parseSize), "memory",
		"limit memory, files included, to a `SIZE` such as 256MiB")
	flags.Var(flagOf(&limits.Cpus, parseCPUs), "cpus", "limit the run to `N` CPUs, such as 0.5")
	flags.Var(flagOf(&limits.Pids, parseCount), "pids", "limit the run to `N` processes and threads")
	flags.Var(flagOf(&limits.DiskBytes, parseSize), "disk", "limit files to a `SIZE` below the memory")
	flags.Var(flagOf(&limits.OutputBytes, parseSize), "max-output", "past this `SIZE` of output, leave out the middle")
	flags.BoolVar(&request.NoNetwork, "no-network", false, "do without the network that the skill is granted")
	flags.StringVar(&request.RequestId, "request-id", "", "refuse to run again a request that had this `ID`")
	command.MarkFlagsMutuallyExclusive("dir", "workspace")
	command.MarkFlagsMutuallyExclusive("stdin", "no-stdin")
	command.MarkFlagsMutuallyExclusive("module", "workspace-file", "command")
}

// readArguments completes the request from the command line.
func (o *runOptions) readArguments(command *cobra.Command, args []string) error {
	request := o.request
	named := 1 // how many arguments say what to run: SKILL, and perhaps SCRIPT
	switch {
	case o.module != "":
		request.Program = &skilldv1.RunScriptRequest_Module{Module: o.module}
	case o.workspaceFile != "":
		request.Program = &skilldv1.RunScriptRequest_WorkspaceFile{WorkspaceFile: o.workspaceFile}
	case o.command != "":
		request.Program = &skilldv1.RunScriptRequest_Command{Command: o.command}
	default:
		named = 2
	}
	beforeDash := args
	if dash := command.ArgsLenAtDash(); dash >= 0 {
		beforeDash = args[:dash]
	}
	if o.workspaceFile+o.command != "" && len(beforeDash) == 0 {
		named = 0 // The caller's own code needs no skill.
	}
	if err := takes(named, -1)(command, beforeDash); err != nil {
		return err
	}
	if request.GetProgram() == nil {
		request.Program = &skilldv1.RunScriptRequest_Script{Script: args[1]}
	} else if len(beforeDash) > named {
		return fmt.Errorf("a flag already says what to run, so %q cannot be the SCRIPT: put arguments after --",
			args[named])
	}
	if o.withGit && o.dir == "" {
		return errGitNeedsDir
	}
	if o.failOnWithheld && o.dir == "" {
		return errors.New("only changes to a local folder are withheld, so --fail-on-withheld needs --dir")
	}
	if request.Args = args[named:]; named > 0 {
		request.Skill = args[0]
	}
	if o.inSkillFolder {
		request.StartFolder = skilldv1.StartFolder_START_FOLDER_SKILL
	}
	request.Env = make(map[string]string, len(o.env))
	for _, setting := range o.env {
		name, value, isSet := strings.Cut(setting, "=")
		if !isSet {
			value, isSet = os.LookupEnv(name)
		}
		if !isSet {
			return fmt.Errorf("--env %s has no value, and no such variable is set here: write --env %[1]s=VALUE", name)
		}
		request.Env[name] = value
	}
	return nil
}

func (a *app) run(ctx context.Context, options *runOptions) (err error) {
	request := options.request
	streams := client.RunIO{Stdout: a.stdout, Stderr: a.stderr, Progress: a.progress}
	// Reading a terminal would swallow what the user types ahead, stop a job in
	// the background, and leave a script that looks for input waiting in silence.
	_, isTerminal := terminal(a.stdin)
	if options.stdin || (!isTerminal && !options.noStdin) {
		streams.Stdin = a.stdin
	}
	captured := newCapture()
	if a.json {
		streams.Stdout, streams.Stderr = captured.stdout, captured.stderr
		if !options.inWorkspace() && !request.GetDiscardChanges() {
			streams.Changed = captured.addFile
		}
	}

	var (
		response *skilldv1.RunScriptResponse
		local    localdir.Report
	)
	missesGit := phraseWatch{phrase: []byte(localdir.NoRepository)}
	if options.dir != "" {
		streams.Stderr = io.MultiWriter(streams.Stderr, &missesGit)
		folder := localdir.Shared{Dir: options.dir, Protection: options.protection()}
		address := cmp.Or(a.options.Address, os.Getenv("SKILLD_ADDR"))
		folder.Caller = fmt.Sprintf("%q", []string{address, a.options.Tenant, a.options.User})
		if options.withGit {
			folder.Git = localdir.GitAsItIs
		}
		response, local, err = localdir.Run(ctx, a.daemon, folder, request, streams)
	} else {
		response, err = a.daemon.Run(ctx, request, streams)
	}
	a.reportSkipped("not sent", local.NotSent)
	if len(local.Dangling) > 0 {
		a.reportNotices(localdir.Notice{Text: localdir.DanglingNotice, Paths: local.Dangling})
	}
	if response == nil || request.GetDiscardChanges() {
		a.reportNotices(local.Notices...) // Otherwise reportChanges prints them.
	}
	if response == nil {
		return err
	}
	if a.json {
		captured.fill(response)
		if err := a.show(response, nil); err != nil {
			return err
		}
	}
	a.reportRun(response)
	if missesGit.seen && !options.withGit {
		a.noticef("the script looked for a git repository: --dir sends .git only with --with-git")
	}
	a.reportChanges(response, local, options)
	if err != nil {
		return err
	}
	return options.exitStatus(response, local)
}

// inWorkspace reports whether the daemon keeps the working folder.
func (o *runOptions) inWorkspace() bool { return o.request.GetWorkspace()+o.request.GetSession() != "" }

// exitStatus returns the error that gives a finished run its exit code, or nil for 0.
func (o *runOptions) exitStatus(run *skilldv1.RunScriptResponse, local localdir.Report) error {
	keepsChanges := !o.request.GetDiscardChanges()
	lostByWorkspace := o.inWorkspace() && !run.GetChangesCommitted()
	lostByFolder := o.dir != "" && run.GetChangesLost()
	switch {
	case keepsChanges && o.failOnWithheld && leftOutChanges(run, local):
		return exitCode(exitWithheld)
	case run.GetExitCode() != 0:
		return exitCode(run.GetExitCode())
	case keepsChanges && (lostByWorkspace || lostByFolder):
		return errors.New("the script's changes could not be kept")
	}
	return nil
}
