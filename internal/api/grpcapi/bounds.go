package grpcapi

import (
	"context"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/run/admission"
)

// bound says which of its tenant's slots a call takes, and for how long. A call
// takes it once its first message has arrived, and never holds it while it waits
// for its caller, a workspace or a container.
type bound struct {
	kind admission.Kind
	span span
}

// span says for which part of a call its slot is held.
type span uint8

const (
	// untilDone holds the slot until the handler returns or calls releaseSlot.
	untilDone span = iota + 1
	// untilResolved holds it until the runner has found the skill and its policy.
	// The containers that follow are admitted by themselves.
	untilResolved
	// whileDecoding is for a call whose work is admitted further in, or which only waits.
	whileDecoding
	// betweenSends gives the slot back while each message is sent.
	betweenSends
	// afterReceives holds the slot from each chunk's arrival until the next is asked for.
	afterReceives
)

// boundOf classifies every method. One that it does not name is refused.
func boundOf(method string) bound {
	switch method {
	case grpc_health_v1.Health_List_FullMethodName,
		v1.SkillService_LoadSkill_FullMethodName,
		v1.SkillService_ListSkills_FullMethodName,
		v1.SkillService_ReadSkillFile_FullMethodName,
		v1.SkillService_ListVersions_FullMethodName,
		v1.SessionService_ListSessions_FullMethodName,
		v1.WorkspaceService_ListWorkspaces_FullMethodName,
		v1.WorkspaceService_ListWorkspaceFiles_FullMethodName,
		v1.RecordService_CancelRun_FullMethodName,
		v1.StatusService_GetCaller_FullMethodName,
		v1.AdminService_ListTokens_FullMethodName,
		v1.AdminService_ListReviews_FullMethodName:
		return bound{admission.Lookup, untilDone}

	case v1.SkillService_RunScript_FullMethodName,
		v1.SkillService_StreamScript_FullMethodName,
		v1.SkillService_PrepareSkill_FullMethodName,
		v1.SkillService_DiagnoseSkill_FullMethodName,
		v1.SkillService_PinPackages_FullMethodName:
		return bound{admission.Lookup, untilResolved}

	case v1.SkillService_Search_FullMethodName,
		v1.SkillService_GetCatalog_FullMethodName,
		v1.SkillService_InspectSkill_FullMethodName,
		v1.ContentService_FindMissingContent_FullMethodName,
		v1.RecordService_ListRecords_FullMethodName,
		v1.RecordService_FollowRecords_FullMethodName,
		v1.RecordService_GetRun_FullMethodName,
		v1.RecordService_GetActivity_FullMethodName,
		v1.AdminService_DiffReview_FullMethodName,
		v1.TeamService_ListNeeds_FullMethodName,
		v1.RecordService_GetUsage_FullMethodName:
		return bound{admission.Scan, untilDone}

	case v1.StatusService_GetStatus_FullMethodName,
		v1.SessionService_ListProcesses_FullMethodName,
		v1.SessionService_StopProcess_FullMethodName,
		v1.SkillService_ExplainPolicy_FullMethodName,
		v1.SkillService_RemoveSkill_FullMethodName,
		v1.SkillService_RollbackSkill_FullMethodName,
		v1.AdminService_CreateToken_FullMethodName,
		v1.AdminService_RevokeToken_FullMethodName,
		v1.AdminService_CreateConsoleLink_FullMethodName,
		v1.AdminService_SetSecret_FullMethodName,
		v1.AdminService_ListSecrets_FullMethodName,
		v1.AdminService_RemoveSecret_FullMethodName,
		v1.AdminService_ApproveSkill_FullMethodName,
		v1.AdminService_RejectSkill_FullMethodName:
		return bound{admission.Request, untilDone}

	case v1.SkillService_ExportSkill_FullMethodName,
		v1.WorkspaceService_GetWorkspaceFiles_FullMethodName,
		v1.ContentService_DownloadContent_FullMethodName:
		return bound{admission.Transfer, betweenSends}

	case v1.SkillService_UploadSkill_FullMethodName,
		v1.WorkspaceService_PutWorkspaceFiles_FullMethodName,
		v1.ContentService_UploadContent_FullMethodName:
		return bound{admission.Transfer, afterReceives}

	// Each call that a tool makes passes the gate again. See isBrief.
	case v1.ToolService_ListTools_FullMethodName,
		v1.ToolService_GetPrompt_FullMethodName,
		v1.ToolService_StartConversation_FullMethodName,
		v1.ToolService_CallTool_FullMethodName,
		v1.ToolService_ContinueSubagent_FullMethodName,
		v1.ToolService_EndConversation_FullMethodName:
		return bound{admission.Tool, untilDone}

	// Their fetches are admitted by the catalog.
	case v1.SkillService_Install_FullMethodName,
		v1.SkillService_UpdateSkills_FullMethodName,
		// A session bounds its own connections and reads, which may wait on its container.
		v1.SessionService_ForwardPort_FullMethodName,
		v1.SessionService_ReadSessionFile_FullMethodName,
		v1.SessionService_StopSession_FullMethodName,
		// One call at a time changes a workspace, and one maintains the store.
		v1.WorkspaceService_RemoveWorkspaceFiles_FullMethodName,
		v1.WorkspaceService_RemoveWorkspace_FullMethodName,
		v1.AdminService_VerifyStore_FullMethodName,
		v1.TeamService_CreateTenant_FullMethodName,
		v1.TeamService_UpdateTenant_FullMethodName,
		v1.TeamService_ListTenants_FullMethodName,
		v1.TeamService_RemoveTenant_FullMethodName,
		v1.TeamService_CreateGrant_FullMethodName,
		v1.TeamService_ListGrants_FullMethodName,
		v1.TeamService_RemoveGrant_FullMethodName,
		v1.TeamService_DismissNeed_FullMethodName,
		v1.AdminService_CollectGarbage_FullMethodName,
		v1.AdminService_Backup_FullMethodName,
		// These wait for a change, or for the caller's next question.
		v1.SkillService_WatchSkills_FullMethodName,
		grpc_health_v1.Health_Watch_FullMethodName,
		grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName,
		grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName:
		return bound{admission.Lookup, whileDecoding}
	}
	return bound{}
}

// isBrief reports whether a tool keeps its slot while it calls a method. Before
// any other, it gives the slot back for good, since that call may take long.
func isBrief(method string) bool {
	limit := boundOf(method)
	return limit == bound{admission.Lookup, untilDone} || limit.kind == admission.Request
}

// isEndless reports whether a call lasts until its caller ends it, so that a drain must not wait for it.
func isEndless(method string) bool {
	switch method {
	case v1.SkillService_WatchSkills_FullMethodName,
		v1.RecordService_FollowRecords_FullMethodName,
		grpc_health_v1.Health_Watch_FullMethodName,
		grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName,
		grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName:
		return true
	}
	return false
}

// isOversight reports whether the call is spared its tenant's rate and slots. The
// operator must be able to see into and stop a tenant that floods.
func (c *call) isOversight() bool { return c.Operator && c.rule.oversight }

// takeSlot waits for the slot that the call's bound names.
func (a *API) takeSlot(ctx context.Context, c *call) (err error) {
	if !c.isOversight() {
		c.slot, err = a.Queue.Admit(ctx, admission.Work{Tenant: c.Tenant, Kind: c.bound.kind})
	}
	return err
}

// releaseSlot gives back the call's slot, if it holds one.
func (c *call) releaseSlot() {
	if c.slot != nil {
		c.slot()
	}
}

// resolved is called by the runner once it has found the call's skill and policy.
func (c *call) resolved() {
	if c.bound.span == untilResolved {
		c.releaseSlot()
	}
}
