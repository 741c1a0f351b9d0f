package public

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const chartWorkbook = `
from collections import Counter
import matplotlib.pyplot as plt
from openpyxl import load_workbook

# These leave the PDF's text readable in its bytes.
plt.rcParams.update({"pdf.compression": 0, "pdf.use14corefonts": True})
totals = Counter()
for quarter, _, revenue in load_workbook("sales.xlsx").active.iter_rows(min_row=2, values_only=True):
    totals[quarter] += revenue
plt.bar_label(plt.bar(list(totals), list(totals.values())))
plt.title("Revenue by quarter")
plt.savefig("revenue.pdf")
`

// With -artifacts, the PDF is kept.
func TestAWorkbookBecomesAPDFThroughMCP(t *testing.T) {
	needRealIndexes(t)
	d := daemontest.StartProcess(t, daemontest.Options{Config: "mcp: {listen: 'unix:mcp'}"})
	workbook, err := os.ReadFile("testdata/sales.xlsx")
	expect.NoError(t, err)

	t.Run("over HTTP", func(t *testing.T) {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", d.Path("mcp"))
		}
		web := &http.Client{Transport: &http.Transport{DialContext: dial}}
		send := func(method, url string, body []byte) []byte {
			request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
			expect.NoError(t, err)
			response, err := web.Do(request)
			expect.NoError(t, err)
			defer response.Body.Close()
			content, err := io.ReadAll(response.Body)
			if err != nil || response.StatusCode >= http.StatusMultipleChoices {
				t.Fatalf("%s %s: %s: %s, %v", method, url, response.Status, content, err)
			}
			return content
		}
		host := connect(t, &mcp.StreamableClientTransport{Endpoint: "http://skilld/mcp?handles", HTTPClient: web})
		first := call(t, host, "list_workspace_files", map[string]any{"conversation": "new"})
		handle := first.Meta["skilld/conversation"]
		send(http.MethodPut, "http://skilld/mcp/files/"+handle.(string)+"/sales.xlsx", workbook)
		link := chart(t, host, map[string]any{"conversation": handle})
		expectChart(t, send(http.MethodGet, link.URI, nil))
	})

	t.Run("over stdio", func(t *testing.T) {
		dir := t.TempDir()
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "sales.xlsx"), workbook, 0o600))
		server := exec.Command(filepath.Join(daemontest.Programs(t), "skillctl"), "mcp", "--dir", dir)
		server.Env = []string{"SKILLD_ADDR=" + d.Address}
		host := connect(t, &mcp.CommandTransport{Command: server})
		read, err := host.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: chart(t, host, map[string]any{}).URI})
		expect.NoError(t, err)
		expectChart(t, read.Contents[0].Blob)
	})
}

func connect(t *testing.T, transport mcp.Transport) *mcp.ClientSession {
	host, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	expect.NoError(t, err)
	t.Cleanup(func() { host.Close() })
	return host
}

// call repeats a call that is not done, as its result asks.
func call(t *testing.T, host *mcp.ClientSession, tool string, arguments map[string]any) *mcp.CallToolResult {
	for {
		result, err := host.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
		expect.NoError(t, err)
		if !result.IsError {
			return result
		}
		if text := result.Content[0].(*mcp.TextContent).Text; !strings.HasPrefix(text, "Not done") {
			t.Fatalf("%s: %s", tool, text)
		}
	}
}

func chart(t *testing.T, host *mcp.ClientSession, arguments map[string]any) *mcp.ResourceLink {
	arguments["language"], arguments["code"] = "python", chartWorkbook
	content := call(t, host, "run_code", arguments).Content
	link, ok := content[len(content)-1].(*mcp.ResourceLink)
	if !ok || link.Name != "revenue.pdf" || link.MIMEType != "application/pdf" {
		t.Fatalf("the result ends with %+v, after: %+v", link, content[0])
	}
	return link
}

func expectChart(t *testing.T, pdf []byte) {
	expect.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "revenue.pdf"), pdf, 0o600))
	for _, part := range []string{"%PDF-", "(122400)", "(153700)", "%%EOF"} {
		if !bytes.Contains(pdf, []byte(part)) {
			t.Errorf("the PDF, of %d bytes, lacks %s", len(pdf), part)
		}
	}
}
