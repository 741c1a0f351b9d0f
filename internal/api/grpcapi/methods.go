package grpcapi

import (
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/store/audit"
)

// access says who may call a method. The zero value lets nobody.
type access uint8

const (
	anyone access = iota + 1
	// identified callers need the rule's scopes, which may be none.
	identified
	operatorOnly
)

// rule classifies one method.
type rule struct {
	access access
	scopes auth.Scopes
	// audit is the kind of record that a success leaves, if any. The runner writes those of runs.
	audit audit.Kind
	// onShared lets the operator call it on the shared set, which is no tenant.
	onShared bool
	// oversight exempts the operator from the tenant's request rate and slots.
	oversight bool
}

// ruleFor is the whole of the API's access control. A method that it does not
// name is denied.
func ruleFor(method string) rule {
	switch method {
	// Load balancers bring no token, and learn only whether the daemon serves.
	case grpc_health_v1.Health_Check_FullMethodName:
		return rule{access: anyone}

	case grpc_health_v1.Health_List_FullMethodName,
		grpc_health_v1.Health_Watch_FullMethodName,
		grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName,
		grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName,
		v1.StatusService_GetCaller_FullMethodName,
		v1.StatusService_GetStatus_FullMethodName:
		return rule{access: identified, onShared: true, oversight: true}

	// Each call that a tool makes passes the gate again.
	case v1.ToolService_ListTools_FullMethodName,
		v1.ToolService_StartConversation_FullMethodName,
		v1.ToolService_CallTool_FullMethodName,
		v1.ToolService_ContinueSubagent_FullMethodName,
		v1.ToolService_EndConversation_FullMethodName:
		return rule{access: identified}

	case v1.SkillService_LoadSkill_FullMethodName,
		v1.SkillService_Search_FullMethodName,
		v1.ToolService_GetPrompt_FullMethodName,
		v1.SkillService_ListSkills_FullMethodName,
		v1.SkillService_GetCatalog_FullMethodName,
		v1.SkillService_WatchSkills_FullMethodName,
		v1.SkillService_ReadSkillFile_FullMethodName,
		v1.SkillService_ExportSkill_FullMethodName,
		v1.SkillService_ListVersions_FullMethodName,
		v1.SkillService_InspectSkill_FullMethodName:
		return rule{access: identified, scopes: auth.Read, onShared: true}

	case v1.RecordService_ListRecords_FullMethodName,
		v1.RecordService_FollowRecords_FullMethodName,
		v1.RecordService_GetRun_FullMethodName,
		v1.RecordService_GetActivity_FullMethodName,
		v1.RecordService_GetUsage_FullMethodName:
		return rule{access: identified, scopes: auth.Read, onShared: true, oversight: true}

	case v1.SkillService_ExplainPolicy_FullMethodName,
		v1.SessionService_ListSessions_FullMethodName,
		v1.SessionService_ListProcesses_FullMethodName,
		v1.SessionService_ReadSessionFile_FullMethodName,
		v1.WorkspaceService_ListWorkspaces_FullMethodName,
		v1.WorkspaceService_ListWorkspaceFiles_FullMethodName,
		v1.WorkspaceService_GetWorkspaceFiles_FullMethodName:
		return rule{access: identified, scopes: auth.Read}

	case v1.SkillService_RunScript_FullMethodName,
		v1.SkillService_StreamScript_FullMethodName,
		v1.SkillService_PrepareSkill_FullMethodName,
		v1.SkillService_DiagnoseSkill_FullMethodName,
		v1.SessionService_StopProcess_FullMethodName,
		v1.SessionService_ForwardPort_FullMethodName,
		v1.WorkspaceService_PutWorkspaceFiles_FullMethodName,
		v1.WorkspaceService_RemoveWorkspaceFiles_FullMethodName,
		v1.WorkspaceService_RemoveWorkspace_FullMethodName,
		v1.ContentService_FindMissingContent_FullMethodName,
		v1.ContentService_UploadContent_FullMethodName,
		v1.ContentService_DownloadContent_FullMethodName:
		return rule{access: identified, scopes: auth.Run}

	case v1.RecordService_CancelRun_FullMethodName,
		v1.SessionService_StopSession_FullMethodName:
		return rule{access: identified, scopes: auth.Run, audit: audit.KindAdmin, oversight: true}

	case v1.AdminService_CreateConsoleLink_FullMethodName:
		return rule{access: identified, scopes: auth.Read, audit: audit.KindAdmin, oversight: true}

	case v1.SkillService_PinPackages_FullMethodName:
		return rule{access: identified, scopes: auth.Install, audit: audit.KindInstall}

	case v1.SkillService_Install_FullMethodName,
		v1.SkillService_UploadSkill_FullMethodName,
		v1.SkillService_RemoveSkill_FullMethodName,
		v1.SkillService_UpdateSkills_FullMethodName,
		v1.SkillService_RollbackSkill_FullMethodName:
		return rule{access: identified, scopes: auth.Install, audit: audit.KindInstall, onShared: true}

	case v1.AdminService_ListTokens_FullMethodName,
		v1.AdminService_ListSecrets_FullMethodName:
		return rule{access: identified, scopes: auth.Admin, oversight: true}

	case v1.AdminService_CreateToken_FullMethodName,
		v1.AdminService_RevokeToken_FullMethodName,
		v1.AdminService_SetSecret_FullMethodName,
		v1.AdminService_RemoveSecret_FullMethodName:
		return rule{access: identified, scopes: auth.Admin, audit: audit.KindAdmin, oversight: true}

	case v1.AdminService_ListReviews_FullMethodName,
		v1.AdminService_DiffReview_FullMethodName,
		v1.TeamService_ListNeeds_FullMethodName:
		return rule{access: identified, scopes: auth.Admin, onShared: true, oversight: true}

	case v1.AdminService_RejectSkill_FullMethodName:
		return rule{access: identified, scopes: auth.Admin, audit: audit.KindAdmin, onShared: true, oversight: true}

	// Reviews, grants and settings are the operator's checks on the tenant, so its own admin has no say.
	case v1.AdminService_ApproveSkill_FullMethodName,
		v1.TeamService_CreateTenant_FullMethodName,
		v1.TeamService_UpdateTenant_FullMethodName,
		v1.TeamService_ListTenants_FullMethodName,
		v1.TeamService_RemoveTenant_FullMethodName,
		v1.TeamService_CreateGrant_FullMethodName,
		v1.TeamService_ListGrants_FullMethodName,
		v1.TeamService_RemoveGrant_FullMethodName,
		v1.TeamService_DismissNeed_FullMethodName,
		v1.AdminService_VerifyStore_FullMethodName,
		v1.AdminService_CollectGarbage_FullMethodName,
		v1.AdminService_Backup_FullMethodName:
		return rule{access: operatorOnly, audit: audit.KindAdmin, onShared: true, oversight: true}
	}
	return rule{}
}
