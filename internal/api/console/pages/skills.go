package pages

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"html/template"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/console/markup"
	"github.com/skilld/skilld/internal/skill"
)

// A page shows this much of a file, and links to the rest.
const (
	maxFileBytes = 128 << 10
	maxFileLines = 3000
	maxHexBytes  = 256
)

func (v *visit) skills(ctx context.Context) (view, error) {
	query := strings.TrimSpace(v.Param("q"))
	if query == "" {
		request := &v1.ListSkillsRequest{PageSize: pageSize, PageToken: v.Param("page")}
		listed, err := v.owner().Skills.ListSkills(ctx, request)
		return view{template: "skills", title: "Skills", data: listed}, err
	}
	// A query leaves the host only when the viewer asks for that.
	request := &v1.SearchRequest{Query: query, Limit: pageSize, Scope: v1.SearchScope_SEARCH_SCOPE_LOCAL}
	if v.Param("in") == "remote" {
		request.Scope = v1.SearchScope_SEARCH_SCOPE_REMOTE
	}
	found, err := v.owner().Skills.Search(ctx, request)
	if err != nil && v.Param("in") == "remote" {
		found, err = &v1.SearchResponse{Warnings: []string{faultOf(err).Message}}, nil
	}
	return view{template: "search", title: "Skills", data: found}, err
}

// skillData is what each of a skill's pages has: the version that it shows, and the skill's history.
type skillData struct {
	Skill    *v1.Skill
	Versions []*v1.Skill
	// Current is the digest of the version in use, if there is one.
	Current string
	Waiting *v1.Skill
	// Changeable means that the viewer may roll the skill back, and Fetchable also update it.
	Changeable, Fetchable bool
	Tab                   string
	Body                  any
}

// Version returns the digest for links to the skill's other pages. They follow the version in use.
func (s *skillData) Version() string {
	if s.Skill.GetDigest() == s.Current {
		return ""
	}
	return s.Skill.GetDigest()
}

// skillPage finds the version that the query names, and shows it under a tab, with what body returns.
func (v *visit) skillPage(ctx context.Context, page, tab string, body func(*v1.Skill) (any, error)) (view, error) {
	history, err := v.owner().Skills.ListVersions(ctx, &v1.ListVersionsRequest{Skill: v.Param("name")})
	if err != nil {
		return view{}, err
	}
	data := &skillData{Versions: history.GetVersions(), Current: history.GetCurrentDigest(), Tab: tab}
	wanted := cmp.Or(v.Param("digest"), data.Current)
	for _, version := range data.Versions {
		if version.GetPendingReview() {
			data.Waiting = version
		}
		if data.Skill == nil && (version.GetDigest() == wanted || wanted == "") {
			data.Skill = version
		}
	}
	switch {
	case data.Skill == nil:
		return view{}, fault.New(fault.VersionNotFound,
			"the skill no longer has that version: find it under Skills, to see the versions that it has")
	case data.Skill.GetPendingReview() && page != "file" && v.May("admin"):
		// The API offers no more of such a version than its diff and its files.
		return view{redirect: v.About("review", v.Owner(), data.Skill.GetName())}, nil
	}
	origin := data.Skill.GetOrigin()
	data.Changeable = v.May("install") && origin.GetKind() != v1.OriginKind_ORIGIN_KIND_FOLDER &&
		data.Skill.GetShared() == v.Shared()
	data.Fetchable = data.Changeable && origin.GetUrl() != ""
	data.Body, err = body(data.Skill)
	return view{template: page, title: data.Skill.GetName(), data: data}, err
}

func (v *visit) load(ctx context.Context, version *v1.Skill) (*v1.LoadSkillResponse, error) {
	return v.owner().Skills.LoadSkill(ctx, &v1.LoadSkillRequest{Skill: version.GetName(), Digest: version.GetDigest()})
}

type instructionsData struct {
	HTML        template.HTML
	Rendered    bool
	Frontmatter []choice
	Tokens      int64
}

func (v *visit) instructions(ctx context.Context) (view, error) {
	return v.skillPage(ctx, "instructions", "skill", func(version *v1.Skill) (any, error) {
		loaded, err := v.load(ctx, version)
		body := loaded.GetInstructions()
		if end := skill.BodyEnd(body, loaded.GetFolder()); end >= 0 {
			_, body, _ = strings.Cut(body[:end], "\n")
		}
		data := instructionsData{Tokens: int64(loaded.GetTokens())}
		data.HTML, data.Rendered = markup.Markdown(body)
		fields := loaded.GetFrontmatter().AsMap()
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			text, isText := fields[key].(string)
			if !isText {
				encoded, _ := yaml.Marshal(fields[key]) // It came from YAML.
				text = strings.TrimSpace(string(encoded))
			}
			// The page's heading has these, unless they were changed or cut.
			if key == "name" && text == version.GetName() || key == "description" && text == version.GetDescription() {
				continue
			}
			data.Frontmatter = append(data.Frontmatter, choice{text, key})
		}
		return data, err
	})
}

type fileRow struct {
	Path   string
	File   *v1.File
	Script *v1.Script
}

type filesData struct {
	Files         []fileRow
	NextPageToken string
	Unlisted      int32
}

func (v *visit) files(ctx context.Context) (view, error) {
	return v.skillPage(ctx, "files", "skill/files", func(version *v1.Skill) (any, error) {
		loaded, err := v.load(ctx, version)
		var rows []fileRow
		for _, script := range loaded.GetScripts() {
			rows = append(rows, fileRow{Path: script.GetPath(), Script: script})
		}
		for _, file := range loaded.GetFiles() {
			if file.GetKind() != v1.FileKind_FILE_KIND_FOLDER {
				rows = append(rows, fileRow{Path: file.GetPath(), File: file})
			}
		}
		slices.SortFunc(rows, func(a, b fileRow) int { return strings.Compare(a.Path, b.Path) })
		from := min(v.number("page"), len(rows))
		data := filesData{Files: rows[from:min(from+pageSize, len(rows))], Unlisted: loaded.GetUnlistedFiles()}
		if from+pageSize < len(rows) {
			data.NextPageToken = strconv.Itoa(from + pageSize)
		}
		return data, err
	})
}

type fileData struct {
	Size int64
	// Hex is the start of a file that is not text.
	Hex   string
	Lines []markup.DiffLine
	// Next is the address of the file's next part, if it has one.
	Next string
}

func (v *visit) file(ctx context.Context) (view, error) {
	return v.skillPage(ctx, "file", "skill/files", func(version *v1.Skill) (any, error) {
		offset, number := v.number("offset"), max(v.number("line"), 1)
		read, err := v.owner().Skills.ReadSkillFile(ctx, &v1.ReadSkillFileRequest{
			Skill: version.GetName(), Digest: version.GetDigest(), Path: v.Param("path"),
			Offset: int64(offset), Limit: maxFileBytes,
		})
		content, data := read.GetContent(), fileData{Size: read.GetSize()}
		// A zero byte does not stop every interpreter, so the viewer can have any file as text.
		if bytes.IndexByte(content, 0) >= 0 && v.Param("as") != "text" {
			data.Hex = hex.Dump(content[:min(len(content), maxHexBytes)])
			return data, err
		}
		if int64(offset+len(content)) < data.Size {
			content = wholeLines(content)
		}
		for line := range bytes.Lines(content) {
			if len(data.Lines) == maxFileLines {
				break
			}
			text, ended := strings.CutSuffix(string(line), "\n")
			if ended {
				text = strings.TrimSuffix(text, "\r")
			}
			data.Lines, offset = append(data.Lines, markup.DiffLine{New: number, Text: text}), offset+len(line)
			if ended {
				number++
			}
		}
		if int64(offset) < data.Size {
			data.Next = v.Here("digest", version.GetDigest(),
				"offset", strconv.Itoa(offset), "line", strconv.Itoa(number))
		}
		return data, err
	})
}

// wholeLines cuts the start of a file after its last line or, if that is all one line, before its last character.
func wholeLines(content []byte) []byte {
	if end := bytes.LastIndexByte(content, '\n'); end >= 0 {
		return content[:end+1]
	}
	for end := len(content) - 1; end > 0 && end >= len(content)-utf8.UTFMax; end-- {
		if utf8.RuneStart(content[end]) {
			return content[:end]
		}
	}
	return content
}

func (v *visit) versions(ctx context.Context) (view, error) {
	return v.skillPage(ctx, "versions", "skill/versions", func(*v1.Skill) (any, error) { return nil, nil })
}

func (v *visit) rollBack(ctx context.Context) (view, error) {
	name, digest := v.Param("name"), v.Param("digest")
	if digest == "" {
		// Without one, the API goes back a version each time that the form is sent.
		return view{}, fault.New(fault.InvalidArgument, "no version was named: choose one under Versions")
	}
	_, err := v.owner().Skills.RollbackSkill(ctx, &v1.RollbackSkillRequest{Skill: name, Digest: digest})
	return view{redirect: v.About("skill/versions", v.Owner(), name, "done", "rolled-back")}, err
}

type accessData struct {
	// Policy is nil for a shared skill outside any tenant, and Needs for a viewer who may not see them.
	Policy   *v1.ExplainPolicyResponse
	Needs    *v1.ListNeedsResponse
	Findings []findings
}

func (v *visit) access(ctx context.Context) (view, error) {
	return v.skillPage(ctx, "access", "skill/access", func(version *v1.Skill) (any, error) {
		api, name, digest := v.owner(), version.GetName(), version.GetDigest()
		report, err := v.inspect(ctx, version)
		data := accessData{Findings: newFindings(nil, report)}
		var policyErr, needsErr error
		if !v.Shared() {
			request := &v1.ExplainPolicyRequest{Skill: name, Digest: digest}
			data.Policy, policyErr = api.Skills.ExplainPolicy(ctx, request)
		}
		if v.May("admin") {
			data.Needs, needsErr = api.Team.ListNeeds(ctx, &v1.ListNeedsRequest{Skill: name, PageSize: pageSize})
		}
		return data, errors.Join(err, policyErr, needsErr)
	})
}
