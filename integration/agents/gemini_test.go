package agents

import (
	"context"
	"encoding/json"

	"google.golang.org/genai"
)

func geminiLoop(ctx context.Context, j job) (string, error) {
	const model = "gemini-2.5-flash"
	client, err := genai.NewClient(ctx, &genai.ClientConfig{
		APIKey: apiKey, Backend: genai.BackendGeminiAPI, HTTPClient: j.client, HTTPOptions: genai.HTTPOptions{BaseURL: j.url},
	})
	if err != nil {
		return "", err
	}
	config := &genai.GenerateContentConfig{}
	for _, name := range toolNames {
		config.Tools = append(config.Tools, &genai.Tool{FunctionDeclarations: []*genai.FunctionDeclaration{{Name: name, ParametersJsonSchema: toolSchema}}})
	}
	contents := genai.Text(j.prompt)
	ask := func() ([]*genai.Part, error) {
		if !j.stream {
			answer, err := client.Models.GenerateContent(ctx, model, contents, config)
			if err != nil {
				return nil, err
			}
			return answer.Candidates[0].Content.Parts, nil
		}
		var parts []*genai.Part
		for chunk, err := range client.Models.GenerateContentStream(ctx, model, contents, config) {
			if err != nil {
				return nil, err
			}
			parts = append(parts, chunk.Candidates[0].Content.Parts...)
		}
		return parts, nil
	}
	for {
		parts, err := ask()
		if err != nil {
			return "", err
		}
		var text string
		var calls []toolCall
		for _, p := range parts {
			text += p.Text
			if p.FunctionCall != nil {
				args, err := json.Marshal(p.FunctionCall.Args)
				if err != nil {
					return "", err
				}
				calls = append(calls, toolCall{p.FunctionCall.Name, string(args)})
			}
		}
		if len(calls) == 0 {
			return text, nil
		}
		var results []*genai.Part
		for i, result := range j.runTools(ctx, calls) {
			results = append(results, genai.NewPartFromFunctionResponse(calls[i].name, map[string]any{"output": result}))
		}
		contents = append(contents, genai.NewContentFromParts(parts, genai.RoleModel), genai.NewContentFromParts(results, genai.RoleUser))
	}
}
