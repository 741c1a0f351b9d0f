package grpcapi

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// each converts every item of a list.
func each[T, M any](items []T, convert func(T) M) []M {
	messages := make([]M, len(items))
	for i, item := range items {
		messages[i] = convert(item)
	}
	return messages
}

func digestText(digest filetree.Hash) string {
	if digest.IsZero() {
		return ""
	}
	return digest.String()
}

func timestamp(moment time.Time) *timestamppb.Timestamp {
	if moment.IsZero() {
		return nil
	}
	return timestamppb.New(moment)
}

func optionalTime(moment *timestamppb.Timestamp) time.Time {
	if moment == nil {
		return time.Time{}
	}
	return moment.AsTime()
}

func skillMessage(s catalog.Skill) *v1.Skill {
	return &v1.Skill{
		Name: s.Name, Description: s.Description, Digest: digestText(s.Digest), Origin: originMessage(s.Origin),
		Warnings: validTexts(s.Warnings), InstallTime: timestamp(s.InstallTime), FileCount: int32(s.Files), SizeBytes: s.Bytes,
		Shared: s.Shared, PendingReview: s.Pending, HiddenFromModel: s.HiddenFromModel, Action: actionMessage(s.Action),
	}
}

func originMessage(origin skill.Origin) *v1.Origin {
	message := &v1.Origin{
		Source: validText(origin.Source), Url: origin.URL, Ref: origin.Ref, Commit: origin.Commit, Path: origin.Path,
	}
	switch origin.Kind {
	case skill.FromUpload:
		message.Kind = v1.OriginKind_ORIGIN_KIND_UPLOAD
	case skill.FromGit:
		message.Kind = v1.OriginKind_ORIGIN_KIND_GIT
	case skill.FromDownload:
		message.Kind = v1.OriginKind_ORIGIN_KIND_DOWNLOAD
	case skill.FromWellKnown:
		message.Kind = v1.OriginKind_ORIGIN_KIND_WELL_KNOWN
	case skill.FromFolder:
		message.Kind = v1.OriginKind_ORIGIN_KIND_FOLDER
	}
	return message
}

func actionMessage(action catalog.Action) v1.InstallAction {
	switch action {
	case catalog.Installed:
		return v1.InstallAction_INSTALL_ACTION_INSTALLED
	case catalog.Updated:
		return v1.InstallAction_INSTALL_ACTION_UPDATED
	case catalog.Unchanged:
		return v1.InstallAction_INSTALL_ACTION_UNCHANGED
	case catalog.PendingReview:
		return v1.InstallAction_INSTALL_ACTION_PENDING_REVIEW
	default:
		return v1.InstallAction_INSTALL_ACTION_UNSPECIFIED
	}
}

func scriptMessage(script catalog.Script) *v1.Script {
	return &v1.Script{Path: script.Path, Interpreter: validText(script.Interpreter)}
}

// validText makes untrusted bytes fit for a protobuf string.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func validTexts(texts []string) []string { return each(texts, validText) }
