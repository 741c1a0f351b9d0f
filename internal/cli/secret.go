package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/textfile"
)

// maxSecretBytes bounds the reading only; the daemon's own limit is lower.
const maxSecretBytes = 1 << 20

func (a *app) secretCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Short:   "List the names of a tenant's secrets",
		Example: `  skillctl secret list --tenant acme`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listSecrets),
	}
	remove := &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Remove a secret",
		Example: `  skillctl secret remove GITHUB_TOKEN --tenant acme`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Admin.RemoveSecret(ctx, &skilldv1.RemoveSecretRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("removed %s", args[0]) })
		}),
	}
	return parent("secret", "Set, list and remove the secrets that granted skills get",
		a.setSecretCommand(), list, remove)
}

func (a *app) setSecretCommand() *cobra.Command {
	var file, variable string
	command := &cobra.Command{
		Use:   "set NAME",
		Short: "Set a secret from standard input, a file or a variable",
		Long: `Set a secret, for the grants that name it under credentials or secrets.
The value comes from standard input, a file or a variable, and on a terminal
is asked for. It is never an argument, which other users could see. One line end
after the value is dropped. No command reads a secret back.`,
		Example: `  gh auth token | skillctl secret set GITHUB_TOKEN --tenant acme
  skillctl secret set API_KEY --file key.txt
  skillctl secret set API_KEY --from-env MY_API_KEY`,
		Args: func(command *cobra.Command, args []string) error {
			// The usual message would repeat the value.
			if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "=")) {
				return errors.New(
					"a secret's value is never an argument: give it on standard input, or with --file or --from-env")
			}
			return takes(1, 1)(command, args)
		},
		RunE: a.call(func(ctx context.Context, args []string) error {
			value, err := a.readSecret(ctx, file, variable)
			if err != nil {
				return err
			}
			response, err := a.daemon.Admin.SetSecret(ctx, &skilldv1.SetSecretRequest{Name: args[0], Value: value})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("set %s", args[0]) })
		}),
	}
	command.Flags().Var(flagOf(&file, parsePath), "file", "read the value from `FILE`")
	command.Flags().StringVar(&variable, "from-env", "", "take the value of this `VARIABLE`")
	command.MarkFlagsMutuallyExclusive("file", "from-env")
	return command
}

func (a *app) readSecret(ctx context.Context, file, variable string) ([]byte, error) {
	if variable != "" {
		value, ok := os.LookupEnv(variable)
		if !ok {
			// The message leaves out the name, in case the user wrote $NAME and so gave the value.
			return nil, usagef(
				"the variable that --from-env names is not set: give its name without a $, and export it")
		}
		return []byte(value), nil
	}
	source := a.stdin
	if file != "" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		source = opened
	}
	if fd, ok := terminal(source); ok {
		return a.askSecret(ctx, fd)
	}
	var value []byte
	if err := interruptibly(ctx, func() (err error) {
		value, err = io.ReadAll(io.LimitReader(textfile.NewReader(source), maxSecretBytes+1))
		return err
	}); err != nil {
		return nil, err
	}
	if len(value) > maxSecretBytes {
		return nil, fault.New(fault.TooLarge, "the value has more than %s, so it is no secret: check the input",
			formatSize(maxSecretBytes))
	}
	if line, ok := bytes.CutSuffix(value, []byte("\n")); ok {
		value = bytes.TrimSuffix(line, []byte("\r"))
	}
	return value, nil
}

func (a *app) askSecret(ctx context.Context, fd int) ([]byte, error) {
	state, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	fmt.Fprint(a.stderr, "Value (not shown): ")
	defer fmt.Fprintln(a.stderr)
	var value []byte
	if err := interruptibly(ctx, func() (err error) {
		value, err = term.ReadPassword(fd)
		return err
	}); err != nil {
		// An interrupted read would leave the terminal without its echo.
		return nil, errors.Join(err, term.Restore(fd, state))
	}
	return value, nil
}

func (a *app) listSecrets(ctx context.Context, _ []string) error {
	response, err := a.daemon.Admin.ListSecrets(ctx, &skilldv1.ListSecretsRequest{})
	if err != nil {
		return err
	}
	return a.show(response, func() {
		rows := newTable("NAME", "UPDATED")
		for _, secret := range response.GetSecrets() {
			rows.add(secret.GetName(), formatTime(secret.GetUpdateTime()))
		}
		a.printTable(rows, "the tenant has no secrets")
	})
}
