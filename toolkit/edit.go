package toolkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/textfile"
)

const maxEditedBytes = 8 << 20

func (c *Conversation) editFile(ctx context.Context, r request) (Result, error) {
	where, name, err := c.findWritable(ctx, r.text("path"))
	if err != nil {
		return Result{}, err
	} else if name == "" {
		return Result{}, errIsTop()
	}
	var line int
	err = where.edit(ctx, name, func() (client.File, error) {
		info, content, err := openFile(ctx, where, name, 0)
		if err != nil {
			return client.File{}, err
		}
		defer content.Close()
		if info.GetSize() > maxEditedBytes {
			return client.File{}, fault.New(fault.TooLarge, "%.200q is over %s: change it with a script",
				name, size(maxEditedBytes))
		}
		data, err := io.ReadAll(io.LimitReader(content, info.GetSize()))
		if err != nil {
			return client.File{}, err
		}
		data, err = textfile.Edit(data, func(text string) (edited string, err error) {
			edited, line, err = replaceOnce(text, r.text("old"), r.text("new"))
			return edited, err
		})
		if err != nil {
			return client.File{}, fault.New(fault.InvalidArgument, "%.200q was not changed: %v", name, err)
		}
		return inMemory(&skilldv1.File{Path: name, Mode: info.Mode, Size: int64(len(data))}, data), nil
	})
	return Result{Text: fmt.Sprintf("Edited %s at line %d.", quote(name), line)}, err
}

// replaceOnce replaces the only match of old, and returns the line on which it starts. Any
// line end matches any other, and the replacement gets those of the place where it goes.
func replaceOnce(text, old, replacement string) (edited string, line int, err error) {
	plain := func(s string) string { return strings.ReplaceAll(s, "\r\n", "\n") }
	// A model that has read the file's start may have copied its byte-order mark.
	old, replacement = strings.TrimPrefix(old, textfile.UTF8Mark), strings.TrimPrefix(replacement, textfile.UTF8Mark)
	switch {
	case isBinary([]byte(text)):
		return "", 0, errors.New("it is not text, so change it with a script")
	case old == "" && text != "":
		return "", 0, errors.New("old is empty. To add text, give the line next to it as old, and both as new")
	case old == replacement:
		return "", 0, errors.New("old and new are the same")
	}
	flat := plain(text)
	old = plain(old)
	var lines []string
	start := strings.Index(flat, old)
	for at := start; at >= 0 && len(lines) < maxFew; {
		line = 1 + strings.Count(flat[:at], "\n")
		lines = append(lines, strconv.Itoa(line))
		next := strings.Index(flat[min(at+1, len(flat)):], old)
		if at += 1 + next; next < 0 || old == "" {
			break
		}
	}
	switch {
	case len(lines) == 0:
		return "", 0, whyNoMatch(flat, old, plain(replacement))
	case len(lines) > 1:
		return "", 0, fmt.Errorf("old fits more than once, at lines %s. Add the text around the one that you mean",
			strings.Join(lines, ", "))
	}
	start = advance(text, 0, start)
	end := advance(text, start, len(old))
	lineEnd := strings.LastIndexByte(text[:start], '\n')
	if next := strings.IndexByte(text[start:], '\n'); next >= 0 {
		lineEnd = start + next
	}
	if lineEnd > 0 && text[lineEnd-1] == '\r' {
		replacement = strings.ReplaceAll(plain(replacement), "\n", "\r\n")
	}
	return text[:start] + replacement + text[end:], line, nil
}

// advance returns the offset count bytes after another, where "\r\n" counts as one.
func advance(text string, offset, count int) int {
	for range count {
		if strings.HasPrefix(text[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

func whyNoMatch(text, old, replacement string) error {
	bare := func(s string) string { return strings.Join(strings.Fields(s), "") }
	const advice = "Read the file again, and copy old from it exactly"
	switch {
	case bare(old) != "" && strings.Contains(bare(text), bare(old)):
		return errors.New("old differs from it in spaces, tabs or line breaks. " + advice)
	case bare(replacement) != "" && strings.Contains(text, replacement):
		return errors.New("it lacks old and has new, so the edit may have been made already. " + advice)
	}
	return errors.New("it lacks old. " + advice)
}
