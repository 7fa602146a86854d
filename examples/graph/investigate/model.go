package investigate

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"go.temporal.io/sdk/temporal"

	"github.com/stepledger/stepledger"
)

// Model is a small client of Anthropic's Messages API. Any function with Ask's shape can stand behind
// Journal; to journal a vendor's own SDK instead, see package llm.
type Model struct {
	BaseURL, APIKey, Name string
	// InputUSD and OutputUSD are the prices of a million tokens. Without them, calls have no price.
	InputUSD, OutputUSD float64
}

// Ask returns the model's answer to a prompt, and reports what it was billed.
func (m Model) Ask(ctx context.Context, prompt string) (string, error) {
	body, err := json.Marshal(map[string]any{
		"model": m.Name, "max_tokens": 1024, "messages": []map[string]string{{"role": "user", "content": prompt}},
	})
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, m.BaseURL+"/v1/messages", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "Anthropic-Version": {"2023-06-01"}, "X-Api-Key": {m.APIKey}}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		hopeless := res.StatusCode < 500 && res.StatusCode != http.StatusTooManyRequests && res.StatusCode != http.StatusRequestTimeout
		return "", temporal.NewApplicationErrorWithOptions(fmt.Sprintf("model %s: HTTP %s", m.Name, res.Status), "ModelError",
			temporal.ApplicationErrorOptions{NonRetryable: hopeless})
	}

	var answer struct {
		Content []struct{ Text string }
		Usage   struct {
			Input  int64 `json:"input_tokens"`
			Output int64 `json:"output_tokens"`
		}
	}
	if err := json.NewDecoder(io.LimitReader(res.Body, 1<<20)).Decode(&answer); err != nil {
		return "", fmt.Errorf("model %s: reading its answer: %w", m.Name, err)
	}
	usage := stepledger.Usage{Model: m.Name, InputTokens: answer.Usage.Input, OutputTokens: answer.Usage.Output}
	if m.OutputUSD > 0 {
		usage.USD = new((float64(usage.InputTokens)*m.InputUSD + float64(usage.OutputTokens)*m.OutputUSD) / 1e6)
	}
	stepledger.ReportUsage(ctx, usage)
	var text string
	for _, block := range answer.Content {
		text += block.Text
	}
	return text, nil
}
