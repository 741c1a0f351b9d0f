package pages

import (
	"fmt"
	"html/template"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/console/markup"
	"github.com/skilld/skilld/internal/api/describe"
)

var functions = template.FuncMap{
	"name": markup.Name, "label": markup.Label, "code": markup.Code,
	"prose": markup.Prose, "message": markup.Message, "output": markup.Output,

	"short": describe.Short, "size": size, "origin": describe.Origin, "enum": describe.Enum,
	"arguments": describe.Arguments, "count": describe.Count[int32],

	"number": humanize.Comma, "took": took, "ago": ago, "utc": utc, "share": share, "brief": brief,
	"outcome": outcome, "isRun": isRun, "ownCode": ownCode, "segment": url.PathEscape,
	"list": func(items ...any) []any { return items },
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func took(d *durationpb.Duration) string {
	if d == nil {
		return "–"
	}
	return duration(d.AsDuration())
}

// duration keeps three digits, since a warm run's phases are shorter than a millisecond.
func duration(d time.Duration) string {
	switch d = d.Round(10 * time.Microsecond); {
	case d >= time.Minute:
		return describe.Duration(d)
	case d.Round(time.Millisecond) >= time.Second:
		return fmt.Sprintf("%.3g s", d.Seconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
}

func ago(t *timestamppb.Timestamp) string {
	switch since := time.Since(t.AsTime()); {
	case since < 10*time.Second:
		return "just now"
	case since < time.Minute:
		return fmt.Sprintf("%d s ago", since/(10*time.Second)*10)
	case since < time.Hour:
		return fmt.Sprintf("%d min ago", since/time.Minute)
	case since < 48*time.Hour:
		return fmt.Sprintf("%d h ago", since/time.Hour)
	}
	return t.AsTime().Format("2 Jan 2006")
}

func utc(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.DateTime) + " UTC" }

func share(part, whole int64) string {
	return humanize.FtoaWithDigits(math.Round(1000*float64(part)/float64(max(whole, 1)))/10, 1) + "%"
}

// brief cuts a text for a row of a list.
func brief(text string) string {
	const most = 160
	if characters := []rune(text); len(characters) > most {
		return string(characters[:most]) + "…"
	}
	return text
}

// badge is a state in a word or two. Tone is "good", "bad", "warn", "busy" or empty.
type badge struct{ Text, Tone string }

func outcome(record *v1.Record) badge {
	word := strings.ReplaceAll(record.GetOutcome(), "_", " ")
	switch record.GetOutcome() {
	case "exited":
		if record.GetExitCode() != 0 {
			return badge{fmt.Sprint("exited ", record.GetExitCode()), "bad"}
		}
		return badge{"exited 0", "good"}
	case "ok":
		return badge{word, "good"}
	case "queued", "running":
		return badge{word, "busy"}
	case "cancelled", "refused":
		return badge{word, "warn"}
	}
	return badge{word, "bad"}
}
