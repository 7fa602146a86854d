package agents

import (
	"context"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/toolrunner"
)

func anthropicLoop(ctx context.Context, j job) (string, error) {
	client := anthropic.NewClient(option.WithBaseURL(j.url), option.WithAPIKey(apiKey), option.WithHTTPClient(j.client))
	var tools []anthropic.BetaTool
	for _, name := range toolNames {
		t, err := toolrunner.NewBetaToolFromJSONSchema(name, "A tool.",
			func(ctx context.Context, args toolArgs) (anthropic.BetaToolResultBlockParamContentUnion, error) {
				text, err := j.tools[name](ctx, args)
				return anthropic.BetaToolResultBlockParamContentUnion{OfText: &anthropic.BetaTextBlockParam{Text: text}}, err
			})
		if err != nil {
			return "", err
		}
		tools = append(tools, t)
	}
	params := anthropic.BetaToolRunnerParams{DisableThread: j.direct, BetaMessageNewParams: anthropic.BetaMessageNewParams{
		Model: "claude-haiku-4-5", MaxTokens: 1024,
		Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock(j.prompt))},
	}}
	if !j.stream {
		last, err := client.Beta.Messages.NewToolRunner(tools, params).RunToCompletion(ctx)
		if err != nil {
			return "", err
		}
		return last.Content[len(last.Content)-1].Text, nil
	}
	runner := client.Beta.Messages.NewToolRunnerStreaming(tools, params)
	for events, err := range runner.AllStreaming(ctx) {
		if err != nil {
			return "", err
		}
		for _, err := range events {
			if err != nil {
				return "", err
			}
		}
	}
	content := runner.LastMessage().Content
	return content[len(content)-1].Text, nil
}
