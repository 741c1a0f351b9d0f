package toolkit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/skill"
)

// describeHere tells a model that has loaded a skill how this place differs from the
// laptop for which the skill was written.
func (c *Conversation) describeHere(ctx context.Context, loaded *skilldv1.LoadSkillResponse) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	name, scripts := quote(loaded.GetSkill().GetName()), loaded.GetScripts()
	runsScripts, runsCode := len(scripts) > 0 && c.offers(ctx, "run_skill_script"), c.offers(ctx, "run_code")
	if loaded.GetSkill().GetFileCount() > 1 {
		add("Read this skill's other files with read_skill_resource.")
	}
	if len(scripts) > 0 && !runsScripts {
		add("You are not allowed to run this skill's scripts.")
	}
	if !runsScripts && !runsCode {
		return lines
	}
	add("Its commands run in a Linux sandbox, not on your machine. They start in the working folder, /workspace, "+
		"and the skill's files are in %s.", quote(loaded.GetFolder()))
	if runsScripts {
		add("- For a script of the skill, call run_skill_script, such as with skill_id %s, script %s "+
			"and the arguments as args.", name, quote(exampleScript(loaded)))
	}
	if runsCode {
		add("- For any other command or code, call run_code with skill_id %s.", name)
	} else {
		add("- No other command can run, unless the operator sets own_code.")
	}
	if c.caller.Load().GetSessions() {
		add("- Files in the working folder, /tmp and ~ last from run to run, as does a server started with &. " +
			"cd and variables do not. The user gets only the working folder.")
	} else {
		add("- Only the working folder lasts. /tmp, ~ and every process end with each run.")
	}
	// The instructions are of use without the rest.
	policy, err := c.daemon.Skills.ExplainPolicy(ctx, &skilldv1.ExplainPolicyRequest{
		Skill: loaded.GetSkill().GetName(), Digest: loaded.GetSkill().GetDigest(),
	})
	if err != nil || policy.GetLimits() == nil {
		return lines
	}
	lines = append(lines, describeNetwork(policy, c.caller.Load().GetSessions())...)
	if !policy.GetSharedWorkspaceAllowed() {
		add("- Its scripts hold secrets, so the files that they write are not kept.")
	} else if policy.GetLocked() && c.caller.Load().GetSessions() {
		add("- Its scripts run apart, and share only the working folder.")
	}
	switch mode := policy.GetOwnCodePackages(); {
	case mode == skilldv1.PackageMode_PACKAGE_MODE_NONE:
		add("- Only the image's packages are there. Nothing can be installed.")
	case mode == skilldv1.PackageMode_PACKAGE_MODE_LIVE && runsCode:
		add("- The packages that it names are installed for you. pip, uv and npm can add others; apt and sudo cannot.")
	default:
		add("- The packages that it names, and well-known ones that code imports, are installed for you. " +
			"Skip its install commands, which fail here.")
	}
	add("- A run has %g s and %s of memory, unless you ask for more.",
		policy.GetLimits().GetTimeout().AsDuration().Seconds(), size(policy.GetLimits().GetMemoryBytes()))
	return lines
}

// exampleScript prefers a script that the instructions name, since the first may be a mere sample.
func exampleScript(loaded *skilldv1.LoadSkillResponse) string {
	body := loaded.GetInstructions()
	body = body[:max(skill.BodyEnd(body, loaded.GetFolder()), 0)]
	for _, script := range loaded.GetScripts() {
		if strings.Contains(body, script.GetPath()) {
			return script.GetPath()
		}
	}
	return loaded.GetScripts()[0].GetPath()
}

// describeOpenHosts ends run_code's description, which is all that a model reads if it loads no skill.
func describeOpenHosts(caller *skilldv1.Caller) string {
	if len(caller.GetOwnCodeHosts()) == 0 {
		return "granted hosts."
	}
	text := "these hosts: " + listFew(caller.GetOwnCodeHosts()) + "."
	if credentials := caller.GetOwnCodeCredentials(); len(credentials) > 0 {
		text += " These variables work as keys in a header: " + listFew(credentials) + "."
	}
	return text
}

// describeNetwork says what a skill's scripts and the model's own code can reach, and with which credentials.
func describeNetwork(policy *skilldv1.ExplainPolicyResponse, inSession bool) (lines []string) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	hosts, own := policy.GetHosts(), policy.GetOwnCodeHosts()
	if inSession && !policy.GetLocked() {
		hosts = union(hosts, own)
	}
	switch {
	case len(hosts)+len(own) == 0:
		return []string{"- There is no network but localhost. Only the operator can grant a host."}
	case len(own) == 0:
		lines = []string{"- Its scripts can reach only " + listFew(hosts) + ". Your own code has no network."}
	case len(hosts) == 0:
		lines = []string{"- Your own code can reach only " + listFew(own) + ". Its scripts have no network."}
	case slices.Equal(union(hosts, nil), union(own, nil)):
		lines = []string{"- Its scripts and your own code can reach only " + listFew(own) + "."}
	default:
		lines = []string{
			"- Its scripts can reach only " + listFew(hosts) + ", and your own code only " + listFew(own) + ".",
		}
	}
	if credentials := policy.GetOwnCodeCredentials(); len(credentials) > 0 {
		lines = append(lines, "- Your own code is signed in by these variables: "+listFew(credentials)+". "+
			"Each holds a placeholder that works like the real key, but only in a header to those hosts.")
	}
	if credentials := policy.GetCredentials(); len(credentials) > 0 && policy.GetLocked() {
		lines = append(lines, "- Its scripts are given these keys, so do not ask for them: "+listFew(credentials)+".")
	}
	return lines
}
