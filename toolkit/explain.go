package toolkit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
)

const maxErrorBytes = 4 << 10

// explain tells a model what went wrong. The daemon's messages suit people at a
// terminal, so it adds what a model can do with the tools that it has.
func (c *Conversation) explain(ctx context.Context, err error) string {
	// A message may quote a skill's names, a remote host or an installer.
	message := clip(toText([]byte(err.Error())), maxErrorBytes)
	message = strings.NewReplacer("<", "&lt;", "\n", "\n  ").Replace(message)
	return strings.TrimSpace("Error: " + message + "\n" + c.nextStep(ctx, err))
}

// nextStep tells a model what to do about an error, by the error's reason.
func (c *Conversation) nextStep(ctx context.Context, err error) string {
	if known, ok := errors.AsType[*fault.Error](err); ok && known.RetryAfter > 0 {
		// Full storage can have a long delay, which no model should wait for.
		tooLong := known.Reason == fault.QuotaExceeded && known.RetryAfter >= time.Minute
		if !tooLong {
			return fmt.Sprintf("Nothing ran. Try again in %.0f s.", math.Ceil(known.RetryAfter.Seconds()))
		}
	}
	switch fault.ReasonOf(err) {
	case fault.InvalidArgument, fault.InvalidPath, fault.TooLarge,
		fault.ChoiceNeeded, fault.FileNotFound, fault.ProcessNotFound, fault.Cancelled:
		return ""
	case fault.SkillNotFound:
		if c.offers(ctx, "install_skill") {
			return "Find the skill's name with search_skills. One that is not installed needs install_skill first."
		}
		return "Find an installed skill's name with search_skills."
	case fault.VersionNotFound:
		return "The version that you loaded is gone. Call load_skill again."
	case fault.ScriptNotFound:
		return "Give only the script's path as script, and its arguments as args."
	case fault.InvalidSkill:
		return "If you wrote the skill, correct its SKILL.md. Otherwise choose another result."
	case fault.InvalidSource, fault.SourceNotFound, fault.RefNotFound:
		advice := "Use an id exactly as search_skills gave it, or choose another result."
		if caller, _ := c.whoami(ctx); mayUpload(caller) {
			advice += ` For a skill in the working folder, begin its path with "./".`
		}
		return advice
	case fault.SourceNotAllowed, fault.AddressNotAllowed, fault.SourceAccessDenied:
		return "Choose a skill from another source, or ask the user to have the operator allow this one."
	case fault.ScopeMissing:
		return "Do the task with your other tools, or tell the user that it needs a token with that scope."
	case fault.PolicyDenied, fault.Disabled, fault.ReadOnlySkill:
		return "Repeating the call will not help. Do without it, or tell the user exactly what was refused and why."
	case fault.ReviewPending:
		return "Use another skill, or tell the user that an operator must run `skillctl review approve` on it."
	case fault.SecretMissing:
		return "Do not ask for the secret's value. " +
			"Tell the user that the operator must store it with `skillctl secret set`."
	case fault.BuildFailed, fault.ImageMissing, fault.SandboxUnsupported:
		return "Use another skill, or tell the user that `skillctl doctor` shows the operator what this one lacks."
	case fault.QuotaExceeded, fault.DiskFull:
		return "Delete files that you no longer need, or tell the user that the operator must make room."
	case fault.NameTaken:
		return "Use the installed skill of that name, or choose another result. If you wrote this one, rename it."
	case fault.OverCeiling:
		return "Ask for less, or split the work into smaller runs."
	case fault.QueueFull, fault.QueueTimeout, fault.RateLimited, fault.ShuttingDown, fault.EngineUnavailable,
		fault.DaemonUnreachable, fault.SourceUnreachable, fault.SourceTimeout, fault.ContentNotFound,
		fault.WorkspaceChanged, fault.DigestMismatch, fault.SessionNotFound, fault.IssuerUnreachable,
		fault.StoreUnavailable:
		return "This may pass. Try once more, and tell the user if it does not."
	case fault.RunLost, fault.DeadlineExceeded:
		return "A script may have run. Check what it did before you run it again."
	default:
		return "Repeating the call will not help. Do the task another way, or tell the user."
	}
}
