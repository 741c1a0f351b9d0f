package team

import (
	"context"

	"github.com/skilld/skilld/internal/replica"
)

// endCallsTopic has a replica end the calls of a tenant whose removal has begun.
const endCallsTopic replica.Topic[string, struct{}] = "end-calls"

// ServePeers lets other replicas' removals of tenants end this one's calls.
func (m *Manager) ServePeers() {
	endCallsTopic.Serve(m.Replicas, func(ctx context.Context, tenant string) (struct{}, error) {
		if err := m.Refresh(ctx); err != nil {
			return struct{}{}, err
		}
		// A question that arrives late must not end the calls of a new tenant with that name.
		if _, absent := m.Policy().Tenant(tenant); absent == nil {
			return struct{}{}, nil
		}
		return struct{}{}, m.EndCalls(ctx, tenant)
	})
}
