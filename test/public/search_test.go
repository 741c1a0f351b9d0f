package public

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/zap"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const multilingualModel = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2" +
	"@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"

// serveEncoder returns the URL of an endpoint that has loaded the model.
func serveEncoder(t *testing.T) string {
	// Closing its input ends it. To kill make would leave the server behind.
	server := exec.CommandContext(context.WithoutCancel(t.Context()),
		"make", "--silent", "-C", "../..", "serve-encoder", "MODELS="+multilingualModel)
	server.Stderr = t.Output()
	input, err := server.StdinPipe()
	expect.NoError(t, err)
	output, err := server.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = input.Close()
		expect.NoError(t, server.Wait())
	})
	url, err := bufio.NewReader(output).ReadString('\n')
	expect.NoError(t, err)
	return strings.TrimSpace(url)
}

// The queries are model-labelled, and share no word with their skills.
func TestARealModelFindsSkillsByMeaning(t *testing.T) {
	if testing.Short() {
		t.Skip("the model and its libraries take gigabytes")
	}
	needRealIndexes(t)
	skills := []struct {
		name, description string
		queries           []string
	}{
		{"transcriber", "Turns recorded speech into text.", []string{
			"write down what the audio says", "把录音转写成文字", "pasar una grabación de voz a escrito",
		}},
		{"trips", "Finds flights and books hotels.", []string{
			"plan my holiday travel", "预订机票和酒店", "reservar un vuelo y alojamiento",
		}},
		{"charts", "Draws graphs from tables of numbers.", []string{
			"plot this data", "根据数据画图表", "dibujar una gráfica con estos datos",
		}},
		{"mailer", "Reads and sends email.", []string{
			"reply to a message in my inbox", "发送电子邮件", "enviar un correo electrónico",
		}},
		{"recipes", "Suggests meals to cook from given ingredients.", []string{
			"what should we have for dinner", "晚饭做什么菜", "qué puedo cocinar para cenar",
		}},
	}
	config := fmt.Sprintf("embeddings: {url: %q, model: %q, timeout: 1m}", serveEncoder(t), multilingualModel)
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: config})
	for _, s := range skills {
		document := fmt.Sprintf("---\nname: %s\ndescription: %s\n---\n", s.name, s.description)
		daemontest.Upload(t, d.Client, s.name, map[string]string{"SKILL.md": document})
	}
	expect.Eventually(t, "the skills are embedded", func() bool {
		return d.Logs.FilterField(zap.Int("skills", len(skills))).FilterMessage("skills are embedded").Len() > 0
	})
	for _, s := range skills {
		for _, query := range s.queries {
			found, err := d.Client.Skills.Search(t.Context(), &v1.SearchRequest{Query: query})
			expect.NoError(t, err)
			catalog, err := d.Client.Skills.GetCatalog(t.Context(), &v1.GetCatalogRequest{Query: query})
			expect.NoError(t, err)
			if len(found.Results) == 0 || found.Results[0].Name != s.name || catalog.Skills[0].Name != s.name {
				t.Errorf("%q does not put %s first: %v\n%s", query, s.name, found, catalog.Text)
			}
		}
	}
}
