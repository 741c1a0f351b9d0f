package skill

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/textfile"
)

const (
	maxInspectedFileBytes = MaxFileBytes
	maxInspectedBytes     = 64 << 20
	maxFindings           = 500 // of each kind
	maxPlaces             = 5   // for each mention
)

// Report is what a reviewer should see before trusting a skill. It comes from
// patterns in text, so it finds what an author wrote plainly and proves nothing.
type Report struct {
	// Hosts are those named in URLs, sorted. A port follows if the URL gives one.
	Hosts []Mention
	// Variables are the environment variables that the files read, sorted.
	Variables []Mention
	Binaries  []Binary
	Invisible []Invisible
	// Incomplete says, a sentence each, what a limit left out of this report.
	Incomplete []string
}

// Place is a line of one of a skill's files.
type Place struct {
	File string
	Line int
}

// Mention is a host or variable, and where it appears.
type Mention struct {
	Name string
	// Places holds the first few, those in code before those in documents.
	Places []Place
	// InCode is set if a file other than a document or data mentions it.
	InCode bool
}

// Binary is a file that a reviewer cannot read as text.
type Binary struct {
	Path string
	Size int64
	// Kind is "executable", "archive" or "data".
	Kind string
}

// Invisible is the characters of one line that a model reads and a reviewer cannot see.
type Invisible struct {
	Place
	// CodePoint is the first of them.
	CodePoint rune
	Count     int
}

// Inspect reads a skill's files, its instructions first, and runs none of them.
func Inspect(ctx context.Context, tree filetree.Tree) (Report, error) {
	in := inspection{hosts: mentions{}, variables: mentions{}}
	files := slices.DeleteFunc(slices.Clone(tree.Manifest), func(e filetree.Entry) bool {
		return e.Kind != filetree.File
	})
	slices.SortStableFunc(files, func(a, b filetree.Entry) int { return int(kindOf(a.Path) - kindOf(b.Path)) })
	left := int64(maxInspectedBytes)
	for i, entry := range files {
		if err := context.Cause(ctx); err != nil {
			return Report{}, err
		}
		if left <= 0 {
			in.leftOut("%d files were not read, after the first %d MiB", len(files)-i, maxInspectedBytes>>20)
			break
		}
		data, err := tree.ReadFile(entry.Path, maxInspectedFileBytes)
		if err != nil {
			return Report{}, fmt.Errorf("reading %s: %w", entry.Path, err)
		}
		left -= int64(len(data))
		in.file(entry, data)
	}
	in.report.Hosts, in.report.Variables = in.hosts.sorted(), in.variables.sorted()
	return in.report, nil
}

// inspection is the state of one Inspect.
type inspection struct {
	report           Report
	hosts, variables mentions
}

// leftOut notes in the report that a limit kept something out of it.
func (in *inspection) leftOut(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if len(in.report.Incomplete) < maxFindings && !slices.Contains(in.report.Incomplete, note) {
		in.report.Incomplete = append(in.report.Incomplete, note)
	}
}

// hasRoom reports whether one more finding of a kind may be listed.
func (in *inspection) hasRoom(listed int, kind string) bool {
	if listed >= maxFindings {
		in.leftOut("only the first %d %s are listed", maxFindings, kind)
	}
	return listed < maxFindings
}

// file adds one file's findings to the report.
func (in *inspection) file(entry filetree.Entry, data []byte) {
	text := textfile.Normalize(data)
	if kind := binaryKind(data, text); kind != "" {
		if in.hasRoom(len(in.report.Binaries), "binaries") {
			in.report.Binaries = append(in.report.Binaries, Binary{entry.Path, entry.Size, kind})
		}
		return
	}
	if entry.Size > int64(len(data)) {
		in.leftOut("only the first %d MiB of %q were read", maxInspectedFileBytes>>20, entry.Path)
	}
	inCode := kindOf(entry.Path) == codeFile
	variables := variableFinder(entry.Path, text)
	place := Place{File: entry.Path}
	for line := range strings.Lines(text) {
		place.Line++
		for _, host := range hostsIn(line) {
			in.mention(in.hosts, "hosts", host, place, inCode)
		}
		for _, name := range variables(line) {
			in.mention(in.variables, "variables", name, place, inCode)
		}
		first, count := invisibleIn(line)
		if count > 0 && in.hasRoom(len(in.report.Invisible), "lines with invisible characters") {
			in.report.Invisible = append(in.report.Invisible, Invisible{place, first, count})
		}
	}
}

type mentions map[string]*Mention

// mention records one place where a host or variable appears.
func (in *inspection) mention(all mentions, kind, name string, place Place, inCode bool) {
	m := all[name]
	if m == nil {
		if !in.hasRoom(len(all), kind) {
			return
		}
		m = &Mention{Name: strings.Clone(name)}
		all[m.Name] = m
	}
	switch {
	case inCode && !m.InCode:
		// The first place in code goes to the front, even if the list is full.
		m.InCode = true
		m.Places = slices.Insert(m.Places[:min(len(m.Places), maxPlaces-1)], 0, place)
	case len(m.Places) < maxPlaces && !slices.Contains(m.Places, place):
		m.Places = append(m.Places, place)
	}
}

func (m mentions) sorted() []Mention {
	var list []Mention
	for _, name := range slices.Sorted(maps.Keys(m)) {
		list = append(list, *m[name])
	}
	return list
}

// binaryKind returns a [Binary]'s kind, or "" for text. A file that starts with
// "#!" is text whatever bytes it carries, since its interpreter may still run it.
func binaryKind(data []byte, text string) string {
	startsWith := func(magics ...string) bool {
		return slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(data, []byte(magic)) })
	}
	isPythonBytecode := len(data) > 4 && string(data[2:4]) == "\r\n"
	switch {
	case startsWith("#!"), !strings.Contains(text, "\x00") && !startsWith("%PDF-"):
		return ""
	case startsWith("\x7fELF", "MZ", "\x00asm", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe"), isPythonBytecode:
		return "executable"
	case startsWith("PK\x03\x04", "\x1f\x8b", "\xfd7zXZ", "BZh", "\x28\xb5\x2f\xfd", "7z\xbc\xaf"):
		return "archive"
	}
	return "data"
}

// invisibleIn counts a line's hidden characters, and returns the first.
func invisibleIn(line string) (first rune, count int) {
	for _, r := range hiddenIn(line) {
		if count++; count == 1 {
			first = r
		}
	}
	return first, count
}
