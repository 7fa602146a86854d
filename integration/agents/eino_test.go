package agents

import (
	"context"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/components/tool/utils"
	"github.com/cloudwego/eino/flow/agent/react"
	"github.com/cloudwego/eino/schema"
)

// einoLoop is Eino's ReAct agent, which runs the loop and the tools itself.
func einoLoop(ctx context.Context, j job) (string, error) {
	model, err := openai.NewChatModel(ctx, &openai.ChatModelConfig{BaseURL: j.url + "/v1", APIKey: apiKey, Model: "gpt-5-mini", HTTPClient: j.client})
	if err != nil {
		return "", err
	}
	config := &react.AgentConfig{ToolCallingModel: model, MaxStep: 1000, StreamToolCallChecker: callsTools}
	for _, name := range toolNames {
		t, err := utils.InferTool(name, "A tool.", j.tools[name])
		if err != nil {
			return "", err
		}
		config.ToolsConfig.Tools = append(config.ToolsConfig.Tools,
			utils.WrapToolWithErrorHandler(t, func(_ context.Context, err error) string { return "Error: " + err.Error() }))
	}
	agent, err := react.NewAgent(ctx, config)
	if err != nil {
		return "", err
	}
	input := []*schema.Message{schema.UserMessage(j.prompt)}
	var last *schema.Message
	if j.stream {
		var stream *schema.StreamReader[*schema.Message]
		if stream, err = agent.Stream(ctx, input); err == nil {
			last, err = schema.ConcatMessageStream(stream)
		}
	} else {
		last, err = agent.Generate(ctx, input)
	}
	if err != nil {
		return "", err
	}
	return last.Content, nil
}

// callsTools replaces Eino's default, which looks only at a stream's first chunk.
func callsTools(_ context.Context, stream *schema.StreamReader[*schema.Message]) (bool, error) {
	whole, err := schema.ConcatMessageStream(stream)
	return err == nil && len(whole.ToolCalls) > 0, err
}
