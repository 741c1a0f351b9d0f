package pages

import (
	"context"
	"errors"
	"html/template"
	"slices"
	"strconv"
	"strings"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/console/markup"
)

// maxDiffRows is how many lines and files one part of a diff has.
const maxDiffRows = 2000

func (v *visit) reviews(ctx context.Context) (view, error) {
	request := &v1.ListReviewsRequest{PageSize: pageSize, PageToken: v.Param("page")}
	listed, err := v.chosen().Admin.ListReviews(ctx, request)
	return view{template: "reviews", title: "Reviews", data: listed}, err
}

type reviewData struct {
	*v1.DiffReviewResponse
	Findings []findings
	// Incomplete means that Findings may lack some.
	Incomplete bool
	// Holds is the hosts, credentials and secrets that grants would give the version at once.
	Holds []*v1.PolicyValue
	Diffs []fileDiff
	// Unshown counts the added and changed files of which no part of the diff has the text.
	Unshown int32
	// Part counts from 1. Earlier and Later are the addresses of its neighbours.
	Part, Parts    int
	Earlier, Later string
}

type fileDiff struct {
	*v1.FileDiff
	Lines []diffLine
}

type diffLine struct {
	markup.DiffLine
	HTML template.HTML
	// Notes name what is new on this line.
	Notes []string
}

func (v *visit) review(ctx context.Context) (view, error) {
	diff, err := v.owner().Admin.DiffReview(ctx, &v1.DiffReviewRequest{Skill: v.Param("name")})
	if err != nil {
		return view{}, err
	}
	waiting, current := diff.GetSkill(), diff.GetCurrent()
	// A reviewer must not read one part of one version, and approve another from the next part.
	if digest := v.Param("digest"); digest != "" && digest != waiting.GetDigest() {
		return view{}, fault.New(fault.VersionNotFound,
			"another version of this skill waits by now: open it under Reviews, and read it from the start")
	}
	data := reviewData{DiffReviewResponse: diff}
	after, err := v.inspect(ctx, waiting)
	var before *v1.InspectSkillResponse
	var beforeErr, policyErr error
	if current != nil {
		before, beforeErr = v.inspect(ctx, current)
	}
	if !v.Shared() {
		data.Holds, policyErr = v.holdings(ctx, waiting)
	}
	forgetReplaced(before, diff.GetFiles())
	data.Findings, data.Incomplete = newFindings(before, after), after.GetIncomplete()
	data.paginate(max(v.number("part"), 1))
	if data.Part > 1 {
		data.Earlier = v.Here("digest", waiting.GetDigest(), "part", strconv.Itoa(min(data.Part-1, data.Parts)))
	}
	if data.Part < data.Parts {
		data.Later = v.Here("digest", waiting.GetDigest(), "part", strconv.Itoa(data.Part+1))
	}
	return view{template: "review", title: waiting.GetName(), data: data}, errors.Join(err, beforeErr, policyErr)
}

func (v *visit) holdings(ctx context.Context, version *v1.Skill) ([]*v1.PolicyValue, error) {
	request := &v1.ExplainPolicyRequest{Skill: version.GetName(), Digest: version.GetDigest()}
	explained, err := v.owner().Skills.ExplainPolicy(ctx, request)
	return slices.DeleteFunc(explained.GetValues(), func(setting *v1.PolicyValue) bool {
		return !slices.Contains([]string{"network", "credential", "secret"}, setting.GetName()) ||
			setting.GetValue() == "none"
	}), err
}

// place is a line of a file, or with line 0 the whole file.
type place struct {
	path string
	line int
}

// forgetReplaced drops the binaries and invisible characters that a diff takes away from a report,
// which may be nil. Their findings do not say what is in them, so others in their place would look the same.
func forgetReplaced(report *v1.InspectSkillResponse, files []*v1.FileDiff) {
	if report == nil {
		return
	}
	gone := map[place]bool{}
	for _, file := range files {
		gone[place{file.GetPath(), 0}] = file.GetOmitted() != ""
		for line := range markup.DiffLines(file.GetDiff()) {
			if line.Kind == "removed" {
				gone[place{file.GetPath(), line.Old}] = true
			}
		}
	}
	isGone := func(found *v1.Finding) bool {
		return gone[place{found.GetPath(), 0}] || gone[place{found.GetPath(), int(found.GetLine())}]
	}
	report.Binaries = slices.DeleteFunc(report.Binaries, isGone)
	report.InvisibleCharacters = slices.DeleteFunc(report.InvisibleCharacters, isGone)
}

// paginate keeps one part of the diff, and marks the findings in its added lines.
func (d *reviewData) paginate(part int) {
	words, notes := map[string]bool{}, map[place][]string{}
	for _, kind := range d.Findings {
		for _, found := range kind.Found {
			at := place{found.GetPath(), int(found.GetLine())}
			notes[at] = append(notes[at], kind.Note+" "+found.GetValue())
			if kind.word != nil {
				words[strings.ToLower(kind.word(found.GetValue()))] = true
			}
		}
	}
	rows := 0
	// next counts a row of a file. If the row is in this part, it returns the file's place there.
	next := func(file *v1.FileDiff) *fileDiff {
		if rows++; (rows-1)/maxDiffRows+1 != part {
			return nil
		}
		if len(d.Diffs) == 0 || d.Diffs[len(d.Diffs)-1].FileDiff != file {
			d.Diffs = append(d.Diffs, fileDiff{FileDiff: file})
		}
		return &d.Diffs[len(d.Diffs)-1]
	}
	d.Unshown = d.GetUnlistedFiles()
	for _, file := range d.GetFiles() {
		if file.GetOmitted() != "" && file.GetChange() != "removed" {
			d.Unshown++
		}
		if file.GetDiff() == "" {
			next(file)
		}
		for line := range markup.DiffLines(file.GetDiff()) {
			switch shown := next(file); {
			case shown == nil:
			case line.Kind == "added":
				html := markup.Highlight(line.Text, words)
				shown.Lines = append(shown.Lines, diffLine{line, html, notes[place{file.GetPath(), line.New}]})
			default:
				shown.Lines = append(shown.Lines, diffLine{DiffLine: line, HTML: markup.Code(line.Text)})
			}
		}
	}
	d.Part, d.Parts = part, max(rows-1, 0)/maxDiffRows+1
}

func (v *visit) inspect(ctx context.Context, version *v1.Skill) (*v1.InspectSkillResponse, error) {
	request := &v1.InspectSkillRequest{Skill: version.GetName(), Digest: version.GetDigest()}
	return v.owner().Skills.InspectSkill(ctx, request)
}

// findings are the things of one kind that a version's files mention.
type findings struct {
	Title, Note string
	Found       []*v1.Finding
	// word returns the part of a value that a file has. It is nil for what is not known by a name.
	word func(value string) string
}

// newFindings returns what one report has and an earlier one, which may be nil, does not.
func newFindings(before, after *v1.InspectSkillResponse) []findings {
	type report = v1.InspectSkillResponse
	kind := func(title, note string, of func(*report) []*v1.Finding, word func(string) string) findings {
		key := func(found *v1.Finding) string {
			if word == nil {
				return found.GetValue() + "\x00" + found.GetPath()
			}
			return found.GetValue()
		}
		known := map[string]int{}
		for _, found := range of(before) {
			known[key(found)]++
		}
		return findings{title, note, slices.DeleteFunc(slices.Clone(of(after)), func(found *v1.Finding) bool {
			known[key(found)]--
			return known[key(found)] >= 0
		}), word}
	}
	return []findings{
		kind("Hosts", "new host", (*report).GetHosts, func(host string) string { return upTo(host, ":") }),
		kind("Variables", "new variable", (*report).GetEnvironmentVariables, strings.TrimSpace),
		kind("Packages", "new package", (*report).GetPackages, func(value string) string {
			_, requirement, _ := strings.Cut(value, " ")
			return upTo(requirement[strings.IndexByte(requirement, '/')+1:], "@=<>!~[ ;")
		}),
		kind("Invisible characters", "invisible", (*report).GetInvisibleCharacters, nil),
		kind("Binaries", "binary", (*report).GetBinaries, nil),
	}
}

func upTo(text, characters string) string {
	if end := strings.IndexAny(text, characters); end >= 0 {
		return text[:end]
	}
	return text
}

// approve names the digest that the page showed. If another version waits by now, the API refuses.
func (v *visit) approve(ctx context.Context) (view, error) {
	request := &v1.ApproveSkillRequest{Skill: v.Param("name"), Digest: v.Param("digest")}
	_, err := v.owner().Admin.ApproveSkill(ctx, request)
	return view{redirect: v.Link("reviews", "done", "approved")}, err
}

func (v *visit) reject(ctx context.Context) (view, error) {
	request := &v1.RejectSkillRequest{Skill: v.Param("name"), Digest: v.Param("digest")}
	_, err := v.owner().Admin.RejectSkill(ctx, request)
	return view{redirect: v.Link("reviews", "done", "rejected")}, err
}
