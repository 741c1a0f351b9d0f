// Package describe words the API's values for people, so that skillctl and the console say the same.
// What it returns may hold untrusted text, which the caller must still make safe to show.
package describe

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

const shortDigits = 12

// Short abbreviates a digest or commit.
func Short(digest string) string {
	digits := strings.TrimPrefix(digest, "sha256:")
	return digits[:min(len(digits), shortDigits)]
}

// Duration rounds to milliseconds, or from a minute on to seconds.
func Duration(d time.Duration) string {
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

// Enum turns INSTALL_ACTION_PENDING_REVIEW, less its prefix, into "pending review".
func Enum(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(value.String(), prefix), "_", " "))
}

// Origin says in brief where a version came from.
func Origin(origin *v1.Origin) string {
	if origin.GetSource() == "" {
		return Enum(origin.GetKind(), "ORIGIN_KIND_")
	}
	return WithRef(origin.GetSource(), origin.GetRef())
}

// WithRef spells a source with its branch, tag or commit, if it has one.
func WithRef(source, ref string) string {
	if ref == "" {
		return source
	}
	return source + "#" + ref
}

// Count puts a number before a noun, in the plural unless it is 1.
func Count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Quoted shows a path exactly, in quotes if it has anything but plain characters.
func Quoted(name string) string {
	if exact := strconv.Quote(name); exact[1:len(exact)-1] != name || strings.ContainsAny(name, " ,") {
		return exact
	}
	return name
}

// Arguments shows a run's arguments on one line, so that it is clear where each ends.
func Arguments(args []string) string {
	shown := make([]string, len(args))
	for i, arg := range args {
		if shown[i] = Quoted(arg); arg == "" {
			shown[i] = `""`
		}
	}
	return strings.Join(shown, " ")
}
