package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// interruptibly returns when read does or when ctx ends. A read from a terminal
// or pipe cannot be stopped, so an interrupted one ends with the program.
func interruptibly(ctx context.Context, read func() error) error {
	finished := make(chan error, 1)
	go func() { finished <- read() }()
	select {
	case err := <-finished:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replaceFile writes a file that appears whole or not at all.
func replaceFile(name string, mode os.FileMode, write func(io.Writer) error) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return usagef("%s is not a regular file: name one", name)
	}
	staged, err := os.CreateTemp(filepath.Dir(name), ".skillctl-")
	if err != nil {
		return &os.PathError{Op: "write", Path: name, Err: errors.Unwrap(err)}
	}
	defer os.Remove(staged.Name())
	if err := errors.Join(write(staged), staged.Chmod(mode), staged.Sync(), staged.Close()); err != nil {
		return err
	}
	return os.Rename(staged.Name(), name)
}

// confirm asks a question, and returns an error unless standard input says yes.
func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprint(a.stderr, noticePrefix+safeLine(question)+" [y/N] ")
	var line string
	if err := interruptibly(ctx, func() error {
		line, _ = bufio.NewReader(io.LimitReader(a.stdin, 16)).ReadString('\n') // No answer is a no.
		return nil
	}); err != nil {
		return err
	}
	if _, echoed := terminal(a.stdin); echoed {
		a.stderr.midLine = false
	} else {
		fmt.Fprintln(a.stderr)
	}
	if answer := strings.ToLower(strings.TrimSpace(line)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed: answer y, or give --yes")
	}
	return nil
}
