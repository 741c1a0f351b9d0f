import { createClient, type Client as Service } from "@connectrpc/connect";
import { type ClientOptions, type Connection, open } from "./connection.js";
import { Files } from "./files.js";
import { AdminService } from "./gen/skilld/v1/admin_service_pb.js";
import { RecordService } from "./gen/skilld/v1/record_service_pb.js";
import { SessionService } from "./gen/skilld/v1/session_service_pb.js";
import { SkillService } from "./gen/skilld/v1/skill_service_pb.js";
import { StatusService } from "./gen/skilld/v1/status_service_pb.js";
import { TeamService } from "./gen/skilld/v1/team_service_pb.js";
import { ToolService } from "./gen/skilld/v1/tool_service_pb.js";
import { WorkspaceService } from "./gen/skilld/v1/workspace_service_pb.js";

/**
 * A connection to one daemon, which any number of conversations may share.
 * Its services are generated from the API, and their calls fail with a `SkilldError`.
 */
export class Client implements Disposable {
  readonly address: string;
  readonly skills: Service<typeof SkillService>;
  readonly tools: Service<typeof ToolService>;
  readonly workspaces: Service<typeof WorkspaceService>;
  readonly sessions: Service<typeof SessionService>;
  readonly records: Service<typeof RecordService>;
  readonly status: Service<typeof StatusService>;
  readonly admin: Service<typeof AdminService>;
  readonly team: Service<typeof TeamService>;
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = open(options);
    const { address, transport } = this.#connection;
    this.address = address;
    this.skills = createClient(SkillService, transport);
    this.tools = createClient(ToolService, transport);
    this.workspaces = createClient(WorkspaceService, transport);
    this.sessions = createClient(SessionService, transport);
    this.records = createClient(RecordService, transport);
    this.status = createClient(StatusService, transport);
    this.admin = createClient(AdminService, transport);
    this.team = createClient(TeamService, transport);
  }

  /** Returns the files of the workspace that has a name, and of the session that has it too. */
  files(name: string): Files {
    return new Files(this.workspaces, this.sessions, name);
  }

  /** Ends the connection, and the calls on it. */
  close(): void {
    this.#connection.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
